package release

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// Protocols are the protocol versions that a release speaks, in ascending order, or nil if they are
// unknown. No signature covers them, so they only help to choose a version.
type Protocols []int

// ParseProtocols reads a JSON list of numbers, or of texts such as a Terraform registry's "5.1", of
// which only the major number is negotiated. A list with anything else in it says nothing, since
// a part of it could rule out a version that works.
func ParseProtocols(list []byte) (protocols Protocols) {
	var items []json.RawMessage
	if json.Unmarshal(list, &items) != nil {
		return nil
	}
	for _, item := range items {
		major, _, _ := strings.Cut(strings.Trim(string(item), `"`), ".")
		number, err := strconv.ParseUint(major, 10, 31)
		if err != nil {
			return nil
		}
		protocols = append(protocols, int(number))
	}
	slices.Sort(protocols)
	return slices.Compact(protocols)
}

// UnmarshalJSON is [ParseProtocols], so a malformed list does not fail the document that has it.
func (p *Protocols) UnmarshalJSON(list []byte) error {
	*p = ParseProtocols(list)
	return nil
}
