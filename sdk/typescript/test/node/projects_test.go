//go:build unix

package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/cli"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

// editionName launches a plugin, and returns what its Edition says.
func editionName(t *testing.T, path string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	edition, plugin, err := behaviourv1plugin.LaunchEdition(ctx, path, goplugin.WithStrictSchema())
	if err != nil {
		t.Fatal(err)
	}
	name, err := edition.Name(ctx, new(emptypb.Empty))
	return name.GetValue(), errors.Join(err, plugin.Close())
}

func testBundles(t *testing.T, project string) {
	for format, extension := range map[string]string{"cjs": ".cjs", "esm": ".mjs"} {
		// A bundle is alone in its directory, far from any node_modules.
		bundle := func(t *testing.T, name string, flags ...string) string {
			path := filepath.Join(t.TempDir(), name+extension)
			flags = append(flags, "--bundle", "--platform=node", "--format="+format, "--outfile="+path, name+".js")
			testtool.Run(t, project, testtool.ESBuild(t), flags...)
			return path
		}
		t.Run(format+"/the smallest plugin", func(t *testing.T) {
			path := bundle(t, "smallest")
			if name, err := editionName(t, path); err != nil || name != "bundled" {
				t.Errorf("Name = %q, %v; want bundled", name, err)
			}
			var out strings.Builder
			cli.Run(t.Context(), []string{"inspect", path}, strings.NewReader(""), &out, &out)
			if !strings.Contains(out.String(), "google.protobuf.StringValue") {
				t.Errorf("inspect lacks what reflection says:\n%s", &out)
			}
		})
		t.Run(format+"/minified, with calls to the host", func(t *testing.T) {
			host := behaviour.Actor{Peer: goplugin.Caller, Logger: slog.Default}
			s := launch(t, bundle(t, "intercepted", "--minify"), goplugin.WithHostServices(behaviourv1plugin.BindActor(host)))
			for _, method := range script.Kinds {
				_, results, err := s.intercepted(t, method, "answer", script.Echo("hello"))
				if err != nil || len(results) != 1 {
					t.Errorf("%v: got %v, %v; want one result", method, results, err)
				}
			}
		})
	}
}

func testOwnChildren(t *testing.T, project string) {
	// The children have the script's real path, and the plugin has the link's.
	link := filepath.Join(t.TempDir(), "acme-family")
	if err := os.Symlink(filepath.Join(project, "family.js"), link); err != nil {
		t.Fatal(err)
	}
	const want = "child 0, worker 0"
	if got, err := editionName(t, link); err != nil || got != want {
		t.Errorf("the children's messages and exit statuses: %q, %v; want %q", got, err, want)
	}
}

func testTwoCopies(t *testing.T, project string) {
	const name = "@goplugin/goplugin"
	library := filepath.Join(project, "library")
	err := errors.Join(
		os.CopyFS(filepath.Join(library, "node_modules", name), os.DirFS(testtool.TypeScriptRuntime(t))),
		os.WriteFile(filepath.Join(library, "index.js"), []byte(`export * from "`+name+`";`), 0o644))
	if err != nil {
		t.Fatal(err)
	}
	_, err = editionName(t, filepath.Join(project, "copies.js"))
	if status.Code(err) != codes.NotFound || !strings.Contains(err.Error(), "from the other copy") {
		t.Errorf("got %v, want the other copy's NotFound", err)
	}
}
