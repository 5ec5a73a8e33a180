package fault

import (
	"maps"

	"google.golang.org/grpc/codes"
)

// Known returns every sentinel that the codec sends, by name. The caller may change the map.
func (c Codec) Known() map[string]error {
	known := maps.Clone(builtinSentinels)
	maps.Copy(known, c.Sentinels)
	return known
}

// CodeOf returns the gRPC code with which an error is sent.
func CodeOf(err error) codes.Code { return statusOf(err).Code() }

// Text returns as much of an error's text as the caller may be shown.
func (c Codec) Text(err error) string {
	if c.Discreet {
		return conceal(err.Error(), err)
	}
	return err.Error()
}
