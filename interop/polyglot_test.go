//go:build linux

package interop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin/internal/tooling/testtool"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// TestPolyglot takes examples/polyglot from empty directories to a rollback under load.
func TestPolyglot(t *testing.T) {
	w := newWorkshop(t)
	tail := w.startStage(t, "tail", "Input", "typescript", "plugin")
	mask := w.startStage(t, "mask", "Processor", "python", "plugin")
	file := w.startStage(t, "file", "Output", "go", "cmd/file")
	file.replace(t, "cmd/file/main.go", "github.com/goplugin/goplugin/examples", "example.com/demo/file")
	for _, author := range []user{tail, mask, file} {
		w.publish(t, author, "PREFIX=logs-", "VERSION=1.0.0")
	}

	operator := user{t.TempDir(), append(w.env, "MASK_KEY=secret")}
	install := func(args ...string) error {
		args = append([]string{"install", "--dir=installed", "--prefix=logs-"}, args...)
		_, err := operator.try(t, w.command, args...)
		return err
	}
	all := []string{"--from", w.site, "example.com/demo/tail", "example.com/demo/mask", "example.com/demo/file"}
	harness.Fails(t, install(all...), "not approved")
	harness.Must(t, install(append(all, "--approve")...))
	harness.Contains(t, operator.read(t, "goplugin.lock"), "read ${path}", "write ${dir}")

	mask.replace(t, "plugin/goplugin.json", `"env": []`, `"env": ["MASK_KEY"]`)
	w.publish(t, mask, "PREFIX=logs-", "VERSION=1.1.0")
	tail.replace(t, "plugin/main.ts", "text: line", `text: "new " + line`)
	w.publish(t, tail, "PREFIX=logs-", "VERSION=1.1.0")

	host := w.startPipeline(t, operator)
	records, finish := feed(t, operator)
	// Each instance hides its own pattern, and neither is given the host's key.
	records.Await(t, `\d+ \*\*\* paid with \*\*\*\n`)

	lock := operator.read(t, "goplugin.lock")
	harness.Fails(t, install("--upgrade", "mask"), "not approved", "MASK_KEY")
	harness.Equal(t, "the lock after a refusal", operator.read(t, "goplugin.lock"), lock)
	harness.Must(t, install("--upgrade", "--approve", "mask"))
	records.Await(t, `\d+ #\w+ paid with #\w+\n`)

	// The input needs no more than before, so nobody is asked. Its stream never ends by itself.
	harness.Must(t, install("--upgrade", "tail"))
	records.Await(t, `new \d+ #\w+ paid with #\w+\n`)

	harness.Must(t, os.RemoveAll(filepath.Join(w.site, "example.com")))
	harness.Must(t, install("--rollback", "--offline", "mask"))
	records.Await(t, `new \d+ \*\*\* paid with \*\*\*\n`)

	sent := finish()
	host.Interrupt(t)
	lines := strings.Split(strings.TrimSuffix(operator.read(t, "out/records.log"), "\n"), "\n")
	harness.Equal(t, "the number of records", len(lines), sent)
	masked := regexp.MustCompile(`^(?:new )?(\d+) (?:\*\*\*|#\w{12}) paid with (?:\*\*\*|#\w{12})$`)
	for i, line := range lines {
		if match := masked.FindStringSubmatch(line); match == nil || match[1] != fmt.Sprint(i) {
			t.Fatalf("record %d is %q", i, line)
		}
	}
}

// startStage makes a project, and puts the example's handlers and manifest in its directory dir.
func (w *workshop) startStage(t *testing.T, name, service, language, dir string) user {
	t.Helper()
	contract := filepath.Join(w.root, "examples/proto/pipeline/v1/pipeline.proto")
	author := w.start(t, "--plugin-for", contract, "--service", service, "--lang", language, "example.com/demo/"+name)
	sources, err := filepath.Glob(filepath.Join(w.root, "examples/polyglot/plugins", name, "*.*"))
	harness.Must(t, err)
	for _, source := range sources {
		author.write(t, filepath.Join(dir, filepath.Base(source)), contentOf(t, source))
	}
	return author
}

// startPipeline runs the example's host and its configuration in the operator's directory.
func (w *workshop) startPipeline(t *testing.T, operator user) *harness.Process {
	t.Helper()
	operator.write(t, "pipeline.json", contentOf(t, filepath.Join(w.root, "examples/polyglot/pipeline.json")))
	operator.replace(t, "pipeline.json", "/tmp/logs", operator.home)
	operator.write(t, "in/app.log", "")
	operator.write(t, "out/records.log", "")
	testtool.Run(t, w.root, "go", "build", "-buildvcs=false", "-o", operator.path("host"), "./examples/polyglot")
	cmd := harness.Command(operator.path("host"))
	cmd.Dir, cmd.Env = operator.home, operator.env
	return harness.Start(t, cmd)
}

// feed keeps numbered lines waiting in the pipeline's input, and collects its output. finish stops
// that, waits for the last line to come out, and returns how many there were.
func feed(t *testing.T, operator user) (records *harness.Transcript, finish func() int) {
	t.Helper()
	const backlog = 200
	in, err := os.OpenFile(operator.path("in/app.log"), os.O_WRONLY|os.O_APPEND, 0)
	harness.Must(t, err)
	out, err := os.Open(operator.path("out/records.log"))
	harness.Must(t, err)
	records = new(harness.Transcript)
	feeding, stopFeeding := context.WithCancel(t.Context())
	fed, sent := make(chan struct{}), 0

	var group errgroup.Group
	group.Go(func() error {
		defer close(fed)
		return repeat(feeding, func() error {
			for received := strings.Count(records.String(), "\n"); sent < received+backlog; sent++ {
				if _, err := fmt.Fprintf(in, "%d ada@example.com paid with 4000123412341234\n", sent); err != nil {
					return err
				}
			}
			return nil
		})
	})
	group.Go(func() error {
		return repeat(t.Context(), func() error {
			_, err := io.Copy(records, out)
			return err
		})
	})
	t.Cleanup(func() { harness.Must(t, errors.Join(group.Wait(), in.Close(), out.Close())) })
	return records, func() int {
		stopFeeding()
		<-fed
		records.Await(t, fmt.Sprintf(`\b%d \S+ paid with \S+\n`, sent-1))
		return sent
	}
}

// repeat paces a step, since a file tells no reader that it has grown.
func repeat(ctx context.Context, step func() error) error {
	for tick := time.Tick(50 * time.Millisecond); ; {
		if err := step(); err != nil {
			return err
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}
