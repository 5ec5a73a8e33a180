package interop_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

var wrapOthers = flag.Bool("wrap-others", false, "run ten more modules' own suites on wrapped interfaces")

// wrappedModule does what a user would, in a module of its own, so that ours need not require
// these peers. It returns the module's directory.
func wrappedModule(t *testing.T, name string, packages ...string) string {
	const module = "github.com/goplugin/goplugin"
	root, dir := testtool.Root(t), t.TempDir()
	harness.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "wrap", name))))
	for _, file := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, file))
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(filepath.Join(dir, file), content, 0o666))
	}
	testtool.Run(t, dir, "go", "mod", "edit", "-module=example.com/"+name,
		"-require="+module+"@v0.0.0", "-replace="+module+"="+root, "-tool="+module+"/cmd/goplugin")
	testtool.Run(t, dir, "go", append([]string{"get"}, packages...)...)
	// A peer may raise the version of a module that only the tool imports, which then needs a sum.
	testtool.Run(t, dir, "go", "list", "-mod=mod", "-deps", "tool")
	testtool.Run(t, dir, "go", "generate", ".")
	return dir
}

func TestWrapRealInterfaces(t *testing.T) {
	dir := wrappedModule(t, "real",
		"github.com/hashicorp/raft@v1.7.2",
		"github.com/openbao/openbao/sdk/v2/database/dbplugin/v5/testing@v2.5.1",
		"github.com/spf13/afero@v1.15.0",
		"github.com/tus/tusd/v2/pkg/filestore@v2.9.1",
		"github.com/tus/tusd/v2/pkg/hooks@v2.9.1")
	out := testtool.Run(t, dir, "go", "test", "-vet=off", "-v", ".")
	for name := range strings.FieldsSeq("Tusd Afero Autocert Raft FS Conn Signer SQL OpenBao") {
		harness.Contains(t, out, "--- PASS: Test"+name+" ")
	}
}

// TestWrapOtherModules has each of ten interfaces pass its owner's suite, or else say why it cannot.
func TestWrapOtherModules(t *testing.T) {
	if !*wrapOthers {
		t.Skip("the suites make half a million calls; pass -wrap-others")
	}
	dir := wrappedModule(t, "others",
		"github.com/blevesearch/bleve/v2/index/upsidedown/store/gtreap@v2.4.4",
		"github.com/blevesearch/upsidedown_store_api/test@v1.0.2",
		"github.com/go-git/go-billy/v5/memfs@v5.5.0",
		"github.com/go-git/go-billy/v5/test@v5.5.0",
		"github.com/golang-migrate/migrate/v4/source/testing@v4.20.1",
		"github.com/gregjones/httpcache/test@v0.0.0-20190611155906-901d90724c79",
		"github.com/ipfs/go-datastore@v0.9.2",
		"github.com/kvtools/valkeyrie/store@v1.0.0",
		"github.com/philippgille/gokv/gomap@v0.7.0",
		"github.com/philippgille/gokv/test@v0.7.0",
		"github.com/thanos-io/objstore@v0.0.0-20260817070452-e42d91c337ee",
		"github.com/ulule/limiter/v3/drivers/store/tests@v3.11.2",
		"gocloud.dev/secrets/drivertest@v0.51.0",
		"gocloud.dev/secrets/localsecrets@v0.51.0")
	out := testtool.Run(t, dir, "go", "test", "-vet=off", "-v", "-skip=TestGokvTypes", ".", "-record")
	for name := range strings.FieldsSeq("Billy Bleve Gocloud Gokv HTTPCache Limiter Migrate") {
		harness.Contains(t, out, "--- PASS: Test"+name+" ")
	}

	for want, args := range map[string]string{
		"a value of type *[]bool cannot cross":     "test -vet=off -run=TestGokvTypes .",
		"datastore.Key cannot cross":               "tool goplugin wrap --type Datastore refused",
		"objstore.ObjectUploadOption cannot cross": "tool goplugin wrap --type Bucket refused",
		"<-chan *store.KVPair cannot cross":        "tool goplugin wrap --type Watched refused",
	} {
		command := exec.CommandContext(t.Context(), "go", strings.Fields(args)...)
		command.Dir = dir
		report, err := command.CombinedOutput()
		harness.Fails(t, err, "exit status 1")
		harness.Contains(t, string(report), want)
	}
}
