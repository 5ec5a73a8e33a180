package release

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestProtocolsNeverFailTheirDocument(t *testing.T) {
	for list, want := range map[string]Protocols{
		`[2, 0, 1]`: {0, 1, 2}, `["6.0", "5.1", "5.0", "4"]`: {4, 5, 6},
		`[]`: nil, `null`: nil, `"5.0"`: nil, `[5, "next"]`: nil, `[-1]`: nil, `[99999999999]`: nil, `{"a": 1}`: nil,
	} {
		var version MirrorVersion
		err := json.Unmarshal([]byte(`{"protocols": `+list+`}`), &version)
		if err != nil || !reflect.DeepEqual(version.Protocols, want) {
			t.Errorf("%s gives %#v and %v, want %#v", list, version.Protocols, err, want)
		}
	}
}
