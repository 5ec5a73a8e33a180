package generate_test

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestContractAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	config := newPackage(t, record("A int"))
	contract, err := run(t, config)
	check(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(contract)
	check(t, err)
	setSource(t, config, record("B, A int"))
	for _, saved := range []string{"\ufeff" + contract, utf16} {
		write(t, filepath.Join(config.Dir, "apiplugin", "api.proto"), saved)
		got, err := run(t, config)
		if err != nil || !strings.Contains(got, "int64 a = 1;") || !strings.Contains(got, "int64 b = 2;") {
			t.Errorf("the error is %v, and the .proto does not keep its numbers:\n%s", err, got)
		}
	}
}
