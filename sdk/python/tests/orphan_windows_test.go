package tests

import (
	"bufio"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// pythonVariable makes the test binary a host that runs this interpreter.
const pythonVariable = "GOPLUGIN_TEST_HOST_OF"

func TestMain(m *testing.M) {
	if python := os.Getenv(pythonVariable); python != "" {
		log.Fatal(playHost(python))
	}
	m.Run()
}

// playHost gives its child a pipe for stderr, as a host does, and the test's own pipe for stdout.
func playHost(python string) error {
	plugin := exec.Command(python, "-B", filepath.Join("probe", "watch_host.py"))
	plugin.Stdout, plugin.Stderr = os.Stdout, io.MultiWriter(os.Stderr)
	return plugin.Run()
}

func TestHostsDeathIsNoticed(t *testing.T) {
	python, err := filepath.Abs("../../../.bin/python-windows/python.exe")
	if _, missing := os.Stat(python); err != nil || missing != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal("CI must run .ci/install-wine")
		}
		t.Skip("run .ci/install-wine to run this test")
	}
	t.Run("the parent is the host", func(t *testing.T) { testHostsDeath(t, python) })
	// A virtual environment's python.exe is a launcher, which waits for the real interpreter.
	t.Run("in a virtual environment", func(t *testing.T) {
		dir := t.TempDir()
		printed, err := exec.CommandContext(t.Context(), python, "-m", "venv", "--without-pip", dir).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
		testHostsDeath(t, filepath.Join(dir, "Scripts", "python.exe"))
	})
}

func testHostsDeath(t *testing.T, python string) {
	host := exec.CommandContext(t.Context(), os.Args[0])
	host.Env, host.Stderr = append(os.Environ(), pythonVariable+"="+python), os.Stderr
	stdout, err := host.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	lines := make(chan string, 2)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	// next returns "" at the end of the pipe, or if nothing is printed in time.
	next := func(wait time.Duration) string {
		select {
		case line := <-lines:
			return line
		case <-time.After(wait):
			return ""
		}
	}
	if got := next(time.Minute); got != "watching" {
		t.Fatalf("the plugin began with %q", got)
	}
	// No event says that a plugin goes on waiting.
	if got := next(200 * time.Millisecond); got != "" {
		t.Fatalf("the plugin said %q while its host was alive", got)
	}
	if err := host.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if got := next(20 * time.Second); got != "the host has died" {
		t.Errorf("the plugin said %q after its host had died", got)
	}
	next(time.Minute) // The pipe ends with the last process, whose file can then be removed.
}
