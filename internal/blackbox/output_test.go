package blackbox_test

import (
	"bytes"
	"io"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/goplugin/goplugin"
)

func TestPausedLoggerLosesNothing(t *testing.T) {
	r := newRig(t)
	const records = 30_000
	var log bytes.Buffer
	resume := make(chan struct{})
	proceed := sync.OnceFunc(func() { close(resume) })
	defer proceed()
	paused := io.MultiWriter(stalledWriter{resume}, &log)
	client, plugin := r.launch("", goplugin.WithLogger(slog.New(slog.NewTextHandler(paused, nil))))
	r.do(client, &message{Op: "stderr", Data: bytes.Repeat([]byte(strings.Repeat("x", 99)+"\n"), records)})
	closed := r.background(plugin.Close)
	receive(r, plugin.Done())
	proceed()
	r.ok(closed())
	equal(r, strings.Count(log.String(), "msg=x"), records)
}

type panickingWriter struct{}

func (panickingWriter) Write([]byte) (int, error) { panic("a bug in the writer") }

func TestWriterThatPanicsFailsOnlyClose(t *testing.T) {
	r := newRig(t)
	client, plugin := r.launch("", goplugin.WithOutput(panickingWriter{}, nil))
	r.do(client, &message{Op: "stdout", Data: []byte("lost\n")})
	r.logs.await(r, "some of the plugin's output was lost")
	r.do(client, &message{})
	r.says(plugin.Close(), "5 bytes of its output were lost")
}

func TestRecordsBelowTheHostsLevel(t *testing.T) {
	r := newRig(t)
	var stderr bytes.Buffer
	var level slog.LevelVar
	level.Set(slog.LevelError)
	logger := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: &level}))
	client, plugin := r.launch("", quickRestart(1), goplugin.WithLogger(logger), goplugin.WithOutput(nil, &stderr))
	r.do(client, &message{Op: "log", Text: "unwanted"})

	level.Set(slog.LevelWarn)
	err := errOf(client.Do(r.ctx, &message{Op: "exit", Text: `{"@level":"debug","@message":"token"}` + "\nlast words"}))
	equal(r, as[*goplugin.CrashError](r, err).Stderr, "last words")

	r.do(client, &message{Op: "log", Text: "asked for"})
	r.ok(plugin.Close())
	r.contains(stderr.String(), "asked for")
	r.check(!strings.Contains(stderr.String(), "unwanted"), "the plugin produced a record below the host's level")
}
