package text

import (
	"regexp"
	"strings"
)

// word matches one word of an identifier. The first alternative looks past an
// acronym to the capital that starts the next word, so only its group counts.
// An "s" alone after an acronym, as in IDs, is a plural and not such a word.
var word = regexp.MustCompile(`([A-Z]+)[A-Z](?:[a-rt-z]|s[a-z])|[A-Z]*[a-z\d]+|[A-Z]+`)

// words splits a protobuf identifier: HTTPServer_v2 gives HTTP, Server and v2.
// There is always a first word, and it starts with a letter.
func words(identifier string) []string {
	var found []string
	for {
		at := word.FindStringSubmatchIndex(identifier)
		if at == nil {
			break
		}
		end := at[1]
		if at[3] >= 0 {
			end = at[3]
		}
		found = append(found, identifier[at[0]:end])
		identifier = identifier[end:]
	}
	if len(found) == 0 {
		return []string{"x"}
	}
	if first := found[0][0]; '0' <= first && first <= '9' {
		found[0] = "x" + found[0]
	}
	return found
}

// PascalCase turns mail_room into MailRoom. Like the other conversions, it
// drops underscores at either end, and keeps the case of an acronym where it can.
func PascalCase(identifier string) string {
	return capitalize(words(identifier))
}

// CamelCase turns HTTP_probe into httpProbe, and MarshalJSON into marshalJSON.
func CamelCase(identifier string) string {
	all := words(identifier)
	return strings.ToLower(all[0]) + capitalize(all[1:])
}

// SnakeCase turns HTTPProbe into http_probe.
func SnakeCase(identifier string) string {
	return strings.ToLower(strings.Join(words(identifier), "_"))
}

func capitalize(words []string) string {
	var out strings.Builder
	for _, w := range words {
		out.WriteString(strings.ToUpper(w[:1]) + w[1:])
	}
	return out.String()
}
