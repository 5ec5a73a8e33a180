package logs

import (
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// field is a member of a JSON object.
type field struct {
	key string
	// raw is the value as it was written. If the value is a string, text is that string.
	raw, text string
}

func (f field) isString() bool { return f.raw[0] == '"' }

// parseObject appends an object's fields in their order, and keeps the digits of its numbers.
// encoding/json can do that only token by token, which would be most of a record's cost.
func parseObject(data string, fields []field) ([]field, bool) {
	rest, ok := strings.CutPrefix(data, "{")
	if !ok {
		return nil, false
	}
	if after, empty := cutMark(rest, "}"); empty {
		return nil, after == ""
	}
	for more := true; more; rest, more = cutMark(rest, ",") {
		var next field
		next, rest, ok = cutField(skipSpace(rest))
		if !ok {
			return nil, false
		}
		fields = append(fields, next)
	}
	rest, ok = cutMark(rest, "}")
	return fields, ok && rest == ""
}

func skipSpace(data string) string {
	for data != "" && (data[0] == ' ' || data[0] == '\t' || data[0] == '\r' || data[0] == '\n') {
		data = data[1:]
	}
	return data
}

// cutMark removes a mark of punctuation, and the space around the mark.
func cutMark(data, mark string) (rest string, found bool) {
	rest, found = strings.CutPrefix(skipSpace(data), mark)
	return skipSpace(rest), found
}

func cutField(data string) (f field, rest string, ok bool) {
	f.key, rest, ok = cutString(data)
	value, hasColon := cutMark(rest, ":")
	if !ok || !hasColon {
		return f, "", false
	}
	if strings.HasPrefix(value, `"`) {
		f.text, rest, ok = cutString(value)
		f.raw = value[:len(value)-len(rest)]
		return f, rest, ok
	}
	f.raw = value[:valueLength(value)]
	return f, value[len(f.raw):], json.Valid([]byte(f.raw))
}

// valueLength returns the length of the value with which data starts, provided that it is valid.
func valueLength(data string) int {
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case depth == 0 && (c == ',' || c == '}' || c <= ' '):
			return i
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return len(data)
}

// unescaped maps the letter after a backslash to the byte that the two stand for.
var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// cutString decodes the string with which data starts. It leaves to encoding/json a string that has
// an escape by number, or bytes that are not UTF-8.
func cutString(data string) (text, rest string, ok bool) {
	if !strings.HasPrefix(data, `"`) {
		return "", "", false
	}
	end, escapes, simple := 1, 0, true
	for ; end < len(data) && data[end] != '"'; end++ {
		if data[end] == '\\' && end+1 < len(data) {
			end++
			escapes++
			simple = simple && unescaped[data[end]] != 0
		} else if data[end] < ' ' {
			return "", "", false
		}
	}
	if end == len(data) {
		return "", "", false
	}
	text, rest = data[1:end], data[end+1:]
	switch {
	case !simple || !utf8.ValidString(text):
		var decoded string
		err := json.Unmarshal([]byte(data[:end+1]), &decoded)
		return decoded, rest, err == nil
	case escapes > 0:
		return unescape(text), rest, true
	}
	return text, rest, true
}

// unescape decodes text whose escapes are all in [unescaped].
func unescape(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for {
		plain, after, found := strings.Cut(text, `\`)
		out.WriteString(plain)
		if !found {
			return out.String()
		}
		out.WriteByte(unescaped[after[0]])
		text = after[1:]
	}
}
