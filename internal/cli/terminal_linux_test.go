package cli_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/cli"
)

// onTerminal runs a command with a pseudo-terminal as its stdin and stderr. The result's stderr is what the terminal was sent.
func onTerminal(ctx context.Context, t *testing.T, typed, line string) result {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no pseudo-terminals: %v", err)
	}
	defer func() { must(0, screen.Close()) }()
	fd := int(screen.Fd())
	must(0, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(0, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	terminal := must(os.OpenFile(fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	shown := make(chan string)
	go func() {
		text, _ := io.ReadAll(screen) // It ends with an error when the terminal is closed.
		shown <- string(text)
	}()
	must(screen.WriteString(typed))
	var stdout strings.Builder
	status := cli.Run(ctx, strings.Fields(line), terminal, &stdout, terminal)
	must(0, terminal.Close())
	return result{status, stdout.String(), <-shown}
}

func TestProgressBars(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TERM", "xterm")
	for _, name := range []string{"store", "notify", "broken"} {
		publishScript(t, name, "1.0.0", "--platform linux_amd64").want(t, 0)
	}
	write(t, "site/example.com/acme/broken/acme-broken_1.0.0_linux_amd64.zip", "not the archive")
	const install = "install" + where + "--platform linux_amd64 --from site "

	got := onTerminal(t.Context(), t, "", install+"example.com/acme/store example.com/acme/notify").want(t, 0, "WARN")
	for _, name := range []string{"store", "notify"} {
		if !regexp.MustCompile(`example.com/acme/` + name + ` 1.0.0 +\[=+\] +verified`).MatchString(got.stderr) {
			t.Errorf("the terminal has no finished bar for %s:\n%q", name, got.stderr)
		}
	}
	if strings.Contains(got.stdout, "\x1b") {
		t.Errorf("stdout, which is not the terminal, has control sequences: %q", got.stdout)
	}
	onTerminal(t.Context(), t, "", install+"example.com/acme/broken").want(t, 1, "] ", "failed", "checksum")

	must(0, os.RemoveAll("plugins"))
	for line := range strings.Lines(onTerminal(t.Context(), t, "", install+"--json").want(t, 0).stderr) {
		decode[struct{}](t, line)
	}
}

// A redraw cannot reach the lines that have left the screen, and would repeat them.
func TestProgressOfMorePluginsThanTheTerminalHasRows(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TERM", "xterm")
	var addresses []string
	for i := range 30 {
		publishScript(t, fmt.Sprint("p", i), "1.0.0", "--platform linux_amd64").want(t, 0)
		addresses = append(addresses, fmt.Sprint("example.com/acme/p", i))
	}
	shown := onTerminal(t.Context(), t, "", "install"+where+"--platform linux_amd64 --from site "+strings.Join(addresses, " ")).want(t, 0).stderr
	for _, up := range regexp.MustCompile(`\x1b\[(\d+)A`).FindAllStringSubmatch(shown, -1) {
		if rows := must(strconv.Atoi(up[1])); rows > 5 {
			t.Errorf("a redraw goes up %d rows, want at most 5", rows)
		}
	}
	for _, address := range addresses {
		if !regexp.MustCompile(address + ` 1.0.0 .*verified`).MatchString(shown) {
			t.Errorf("the terminal never says that %s is verified", address)
		}
	}
}

func TestInterruptedDownloadOnTerminal(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TERM", "xterm")
	publishScript(t, "store", "1.0.0", "").want(t, 0)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".zip") {
			interrupt()
			<-r.Context().Done()
			return
		}
		http.FileServer(http.Dir("site")).ServeHTTP(w, r)
	}))
	defer site.Close()
	onTerminal(ctx, t, "", "install"+where+"--from "+site.URL+" example.com/acme/store").want(t, 130, "interrupted")
}

func TestPassphrasePrompt(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("GOPLUGIN_SIGN_PASSPHRASE", "")
	fingerprint := writeKey(t)
	write(t, "files/acme-store", "#!/bin/sh\n")
	const publish = "publish --to site --prefix acme- --sign-key release.secret example.com/acme/store@1.0.0 files"
	onTerminal(t.Context(), t, "wrong\n", publish).want(t, 1, "does not unlock")
	onTerminal(t.Context(), t, "release\n", publish).want(t, 0, "Passphrase for release.secret: ", "signed by "+fingerprint)
}

func TestApprovalOnTerminal(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TERM", "xterm")
	publishManifest(t, "1.0.0", `{"needs": {"env": ["TOKEN"]}}`)
	const install = "install" + where + "--from site " + storeAddress
	onTerminal(t.Context(), t, "\n", install).want(t, 1, "env TOKEN", "Approve? [y/N]", "not approved")
	wantNoFile(t, "plugins", "goplugin.lock")
	shown := onTerminal(t.Context(), t, "y\n", install).want(t, 0, "installed").stderr
	if _, after, _ := strings.Cut(shown, "env TOKEN"); strings.Contains(after, "\x1b") {
		t.Errorf("a progress bar is drawn over the question: %q", shown)
	}
}
