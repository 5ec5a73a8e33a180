//go:build unix

package tests

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/schema"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func testSchema(t *testing.T, path string) {
	t.Run("an equal schema has Go's bytes", func(t *testing.T) {
		p, request := launch(t, path, goplugin.WithStrictSchema()), &wire.SchemaRequest{Package: "probe.v1", Size: 1 << 20}
		got := new(wire.SchemaPart)
		must(t, p.Invoke(bounded(t), wire.MethodReadSchema, request, got))
		if want := schema.Read(request).GetData(); len(want) == 0 || !bytes.Equal(got.GetData(), want) {
			t.Errorf("the plugin's schema is\n%q\nand the host's is\n%q", got.GetData(), want)
		}
	})
	t.Run("a changed number fails a strict launch", func(t *testing.T) {
		protos := t.TempDir()
		must(t, os.CopyFS(protos, os.DirFS(protoDir)))
		file := filepath.Join(protos, probev1.File_probe_v1_probe_proto.Path())
		text, err := os.ReadFile(file)
		must(t, err)
		must(t, os.WriteFile(file, bytes.Replace(text, []byte("string text = 2"), []byte("optional string text = 20"), 1), 0o666))
		// Under so small a limit, the host reads the schema in several parts.
		_, _, err = probev1plugin.LaunchProbe(bounded(t), testtool.PythonPlugin(t, t.TempDir(), protos, "probe/probe_plugin.py"),
			goplugin.WithStrictSchema(), goplugin.WithMaxMessageSize(1024))
		drift, ok := errors.AsType[*goplugin.SchemaError](err)
		if !ok || len(drift.Conflicts) != 1 || !strings.Contains(drift.Conflicts[0], "text = 20") {
			t.Errorf("got %v, want a SchemaError about the field text alone", err)
		}
	})
}
