package gen

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/goplugin/goplugin/internal/gen/text"
)

// strayQuote matches a value that opens a quote and does not close it, or the reverse, or whose quotes are escaped.
var strayQuote = regexp.MustCompile("^\\\\?[\"'`“‘]|^[^\"“]*[\"”]$")

// nextParameter matches the start of what may be another parameter, after a separator that is not a comma.
var nextParameter = regexp.MustCompile(`\s(\w+)\s*$|[\s;](\w+)\s*=`)

// A pair is one parameter, without the quotes and white space that it was typed with.
type pair struct {
	name, value string
	hasValue    bool
}

func (p pair) String() string {
	if p.hasValue {
		return p.name + "=" + p.value
	}
	return p.name
}

// splitParams reads the comma-separated text that buf and protoc pass on exactly as it was typed.
func splitParams(typed string) ([]pair, error) {
	var pairs []pair
	for item := range strings.SplitSeq(text.Unquote(typed), ",") {
		if item = text.Unquote(item); item == "" {
			continue
		}
		name, value, hasValue := strings.Cut(item, "=")
		p := pair{name: text.Unquote(name), value: text.Unquote(value), hasValue: hasValue}
		for _, match := range nextParameter.FindAllStringSubmatch(p.value, -1) {
			// A last word, as in cookie_value=my module, is a parameter only if it is one that takes no value.
			if next, ok := findParameter(match[1] + match[2]); ok && !next.prefix && (match[2] != "" || next.value == "") {
				return nil, fmt.Errorf("parameter %s=%q: put a comma before %s", p.name, p.value, next.name)
			}
		}
		if strayQuote.MatchString(p.value) {
			return nil, fmt.Errorf("parameter %s=%q: remove the quotes; a value needs none, and cannot contain a comma even with them", p.name, p.value)
		}
		if strings.ContainsAny(p.value, "\r\n") {
			return nil, fmt.Errorf("parameter %s=%q: a value cannot span lines; separate parameters with commas", p.name, p.value)
		}
		pairs = append(pairs, p)
	}
	return pairs, nil
}

func joinParams(pairs []pair) string {
	items := make([]string, len(pairs))
	for i, p := range pairs {
		items[i] = p.String()
	}
	return strings.Join(items, ",")
}
