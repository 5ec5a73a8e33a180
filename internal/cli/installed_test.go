//go:build unix

package cli_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
)

const thisPlatform = runtime.GOOS + "_" + runtime.GOARCH

// writeWrapper writes a package whose program runs some shell commands, and then becomes one of
// this test's plugins. Packing the test binary itself would take seconds. In needs, SELF stands for
// the paths that the script must read for that.
func writeWrapper(t *testing.T, program, plugin, commands, manifest string) {
	t.Helper()
	path := goplugintest.Executable(t, plugin)
	write(t, "source/"+program, fmt.Sprintf("#!/bin/sh\n%s\nexec %s \"$@\"\n", commands, path))
	if manifest != "" {
		write(t, "source/goplugin.json", strings.Replace(manifest, "SELF", fmt.Sprintf("%q", path), 1))
	}
}

func TestCommandsConfineAnInstalledPlugin(t *testing.T) {
	sandboxtest.Require(t)
	t.Chdir(t.TempDir())
	t.Setenv("KEPT", "named")
	t.Setenv("GIVEN", "unnamed")
	dir := must(os.Getwd())
	write(t, "rules", "open\n")
	write(t, "secret", "shut\n")
	writeWrapper(t, "acme-store", "echo",
		`for file in rules secret; do { read -r text <`+dir+`/$file; } 2>/dev/null && export SEEN="$SEEN$text"; done`,
		`{"needs": {"read": [SELF, "${rules}"], "write": ["`+dir+`/cache"], "env": ["KEPT"]},
			"config": {"properties": {"rules": {"type": "string"}}}}`)
	runLine(t, "publish --to site --prefix acme- "+storeAddress+"@1.4.0 source").want(t, 0)
	runLine(t, "install"+where+"--from site --approve "+storeAddress).want(t, 0)

	const config = `--config {"rules":"rules"} `
	variables := func(flags, want string) result {
		t.Helper()
		line := "call --json" + where + flags + "store"
		for _, name := range []string{"SEEN", "KEPT", "GIVEN"} {
			line += ` Do {"op":"env","text":"` + name + `"}`
		}
		got := runLine(t, line+" --protocol-version 1")
		got.wantStdout(t, strings.ReplaceAll(want+" ", " ", "\n"))
		return got
	}
	wantNoFile(t, "cache")
	variables(config, `{"text":"open"} {"text":"named"} {}`)
	must(os.ReadDir("cache"))
	variables("--allow-read secret ", `{"text":"shut"} {"text":"named"} {}`).want(t, 0, "without --config", "read ${rules}")
	runLine(t, "inspect"+where+config+"store").want(t, 0, "probe.v1.Probe")
	runLine(t, "check"+where+config+"store --protocol-version 1 --against source/acme-store").want(t, 0, "pass  schema")

	runLine(t, "inspect"+where+`--config {"rules":7} store`).want(t, 2, "rules: got number, want string")
	runLine(t, "inspect"+where+"--config {} store").want(t, 2, `no property "rules"`)
	runLine(t, "inspect --config {} store").want(t, 2, "give --dir")
	runLine(t, "inspect"+where+"other").want(t, 3, "other")
	runLine(t, "inspect"+where+"--file missing.lock store").want(t, 3, "missing.lock", "--file")

	lock := string(must(os.ReadFile("goplugin.lock")))
	write(t, "goplugin.lock", strings.Replace(lock, storeAddress+" 1.4.0 approved env KEPT\n", "", 1))
	variables(config, `{"text":"open"} {} {}`)

	write(t, "plugins/"+storeAddress+"/1.4.0/"+thisPlatform+"/goplugin.json", "{}")
	runLine(t, "inspect"+where+"store").want(t, 3, "checksum")
}
