package logs

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// checkObject compares parseObject with encoding/json.
func checkObject(t *testing.T, data string) {
	got, ok := parseObject(data, nil)
	if valid := strings.HasPrefix(data, "{") && json.Valid([]byte(data)); ok != valid {
		t.Fatalf("parseObject(%q) reports %v, want %v", data, ok, valid)
	}
	if !ok {
		return
	}
	var want []field
	decoder := json.NewDecoder(strings.NewReader(data))
	for _, err := decoder.Token(); err == nil && decoder.More(); {
		key, _ := decoder.Token()
		var raw json.RawMessage
		err = decoder.Decode(&raw)
		next := field{key: key.(string), raw: string(raw)}
		_ = json.Unmarshal(raw, &next.text) // Any value but a string leaves the text empty.
		want = append(want, next)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("parseObject(%q) = %q, want %q", data, got, want)
	}
}

var objects = []string{
	`{}`, `{ } `, `{"a":1}`, "{ \"a\" :\t-1.5e3 , \"\" : null }\r", `{"a":"x\"\\\/\b\f\n\r\ty","b":true}`,
	`{"\u0061":"\ud83d\ude00 \ud83d é"}`, "{\"a\":\"\xff\"}", `{"a":{"b":["}",{"c":"\"]"}]},"a":[ 1, 2 ]}`,
}

func TestObjectsReadAsEncodingJSONReadsThem(t *testing.T) {
	marks := []string{"", `"`, `\`, `{`, `}`, `[`, `]`, `,`, `:`, " ", "\t", "\x00", "\xc3", "u", "0", "x"}
	for _, object := range objects {
		for i := range len(object) {
			checkObject(t, object[:i])
			for _, mark := range marks {
				checkObject(t, object[:i]+mark+object[i:])
				checkObject(t, object[:i]+mark+object[i+1:])
				checkObject(t, object+mark)
			}
		}
	}
}

func FuzzObject(f *testing.F) {
	for _, object := range objects {
		f.Add(object)
	}
	f.Fuzz(func(t *testing.T, data string) { checkObject(t, data) })
}
