package blackbox_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
)

func TestEnvironment(t *testing.T) {
	r := newRig(t)
	t.Setenv("DATABASE_PASSWORD", "hunter2")
	t.Setenv("LANG", "from-host")
	t.Setenv("LC_TIME", "from-host")
	t.Setenv("PLUGIN_MULTIPLEX_GRPC", "true")
	dir, err := filepath.EvalSymlinks(t.TempDir())
	r.ok(err)
	explicit := goplugin.WithEnv("LANG=explicit")
	client, _ := r.launch("", explicit, goplugin.WithArgs("a b", "c"), goplugin.WithWorkDir(dir))
	seen := r.do(client, &message{Op: "process"}).GetText()
	for _, words := range []string{"stdin=" + os.DevNull + " dir=" + dir + ` args=["a b" "c"]`, "\nLANG=explicit\n", "\nLC_TIME=from-host\n"} {
		r.contains(seen, words)
	}
	r.contains(strings.ToUpper(seen), "\nPATH=") // Windows spells it Path.
	for _, words := range []string{"hunter2", "LANG=from-host", "\nPLUGIN_", "LIFELINE"} {
		r.lacks(seen, words)
	}
	client, _ = r.launch("", explicit, goplugin.WithInheritedEnv())
	seen = r.do(client, &message{Op: "process"}).GetText()
	r.contains(seen, "DATABASE_PASSWORD=hunter2")
	r.contains(seen, "\nLANG=explicit\n")
	r.lacks(seen, "LANG=from-host")
}
