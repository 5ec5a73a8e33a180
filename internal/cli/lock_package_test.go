package cli_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/internal/pkghash"
)

func TestLockKeepsWhatInstallWrote(t *testing.T) {
	t.Chdir(t.TempDir())
	lock := func(args ...string) result {
		return run(t, "", append([]string{"lock", "--dir", "a", "--prefix", "acme-", "--platform", "linux_amd64"}, args...)...)
	}
	const dir = "a/example.com/acme/store/1.0.0/linux_amd64"
	// install writes the package, and returns its hash and the lock that describes it.
	install := func(dependency string) (hash, text string) {
		write(t, dir+"/acme-store", "store")
		write(t, dir+"/dependency", dependency)
		hash, err := pkghash.Dir(dir)
		if err != nil {
			t.Fatal(err)
		}
		text = "goplugin-lock 2\n"
		archive := "zh:" + strings.Repeat("0", 64)
		for _, line := range []string{"source registry", "constraint ^1", "signer " + strings.Repeat("A", 40), "darwin_arm64 " + archive, "linux_amd64 " + hash + " " + archive} {
			text += "example.com/acme/store 1.0.0 " + line + "\n"
		}
		return hash, text
	}
	hash, text := install("one")
	write(t, "goplugin.lock", text)
	write(t, "a/acme-zoo", "zoo")
	zoo := fmt.Sprintf("zoo - linux_amd64 sha256:%x\n", sha256.Sum256([]byte("zoo")))
	lock().want(t, 0, "verified  example.com/acme/store 1.0.0 linux_amd64 "+hash, "locked    zoo")
	wantFile(t, "goplugin.lock", text+zoo)

	hash, _ = install("two")
	lock("--verify").want(t, 1, "changed, added or removed")
	lock().want(t, 1, "run goplugin install")
	lock("--upgrade", "--json").want(t, 0, `"locked"`, `"package_hash"`, hash, "now locked as unsigned")
	edited, _, _ := strings.Cut(strings.Replace(text, strings.Repeat("A", 40), "none", 1), "h1:")
	edited += fmt.Sprintf("%s sha256:%x\n", hash, sha256.Sum256([]byte("store")))
	wantFile(t, "goplugin.lock", edited+zoo)
}
