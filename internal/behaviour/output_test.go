//go:build unix

package behaviour_test

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

func (s subject) testOutput(t *testing.T) {
	p := s.launch(t)
	t.Run("levels_and_attributes", func(t *testing.T) {
		for level, want := range behaviour.Levels {
			message := fmt.Sprint("at ", level)
			p.do(t, script.Log(level, message, map[string]string{"disk": "sda \"☃\"", "free": "3"})).want(t)
			record := p.log.await(t, message)
			equal(t, "message", record.Message, message)
			equal(t, "level", record.Level, want)
			equalLists(t, "attributes", []string{attributes(record)["disk"], attributes(record)["free"]}, "sda \"☃\"", "3")
		}
	})
	t.Run("awkward_messages", func(t *testing.T) {
		for _, message := range []string{"two\nlines", "100% of %s and %d", `{"@level":"error"}`, "long " + strings.Repeat("☃", 50<<10)} {
			p.do(t, script.Log(pb.Log_LEVEL_WARN, message, map[string]string{"key": "value"})).want(t)
			record := p.log.await(t, message)
			equal(t, "message", record.Message, message)
			equal(t, "level", record.Level, slog.LevelWarn)
		}
	})
	t.Run("an_attribute_cannot_replace_the_level", func(t *testing.T) {
		p.do(t, script.Log(pb.Log_LEVEL_WARN, "the real message", map[string]string{"@level": "error", "@message": "forged"})).want(t)
		equal(t, "level", p.log.await(t, "the real message").Level, slog.LevelWarn)
	})
	t.Run("an_attribute_may_have_any_name", func(t *testing.T) {
		p.do(t, script.Log(pb.Log_LEVEL_WARN, "odd names", map[string]string{"__proto__": "kept"})).want(t)
		equal(t, "the attribute", attributes(p.log.await(t, "odd names"))["__proto__"], "kept")
	})
	t.Run("below_the_level_and_at_the_end", s.testQuietOutput)
	t.Run("prints_need_no_flush", func(t *testing.T) {
		p.do(t, script.Stdout("to stdout ☃"), script.Stderr("to stderr ☃")).want(t)
		equal(t, "stdout", p.log.await(t, "to stdout").Message, "to stdout ☃")
		equal(t, "stderr", p.log.await(t, "to stderr").Message, "to stderr ☃")
	})
	t.Run("concurrent_records_stay_whole", func(t *testing.T) {
		var calls []<-chan outcome
		var want []string
		for i := range 32 {
			want = append(want, fmt.Sprintf("whole %02d %s", i, strings.Repeat("x", 20<<10)))
			calls = append(calls, p.start(bounded(t), script.Unary, script.Of(script.Info(want[i]))))
		}
		for i, call := range calls {
			await(t, "a call", call).want(t)
			equal(t, "message", p.log.await(t, want[i]).Message, want[i])
		}
	})
	t.Run("nothing_is_lost_at_an_exit", func(t *testing.T) {
		var steps []*pb.Step
		var want []string
		for i := range 300 { // It is more than a pipe holds.
			want = append(want, fmt.Sprintf("line %d %s", i, strings.Repeat("x", 1<<10)))
			steps = append(steps, script.Stdout(want[i]))
		}
		crash := wantAs[*goplugin.CrashError](t, p.do(t, append(steps, script.Stderr("last words"), script.Exit(7))...).err)
		equal(t, "exit status", crash.ExitCode, 7)
		contains(t, "the crash's stderr", crash.Stderr, "last words")
		p.log.await(t, want[len(want)-1])
		equalLists(t, "stdout", p.log.messages("line "), want...)
	})
	t.Run("each_stream_keeps_its_own", func(t *testing.T) {
		var stdout, stderr syncBuffer
		raw := s.launch(t, goplugin.WithOutput(&stdout, &stderr))
		raw.do(t, script.Stdout("out"), script.Stderr("err")).want(t)
		must(t, raw.Close())
		equal(t, "stdout", strings.TrimLeft(stdout.String(), "\n"), "out\n")
		equal(t, "stderr", stderr.String(), "err\n")
	})
	banners := map[string]string{"a_line": "Welcome!\n"}
	if s.GuardsStdout {
		banners["no_newline"], banners["like_a_handshake"], banners["a_flood"] = "Loading...", "1|2|three\n", strings.Repeat("Welcome!\n", 10<<10)
	}
	for name, banner := range banners {
		t.Run("printing_before_the_handshake/"+name, func(t *testing.T) {
			early := s.launch(t, withSetup(t, &pb.Setup{Banner: banner}))
			early.wantServing(t)
			must(t, early.Close())
			first, _, _ := strings.Cut(banner, "\n")
			early.log.await(t, first)
		})
	}
}

// testQuietOutput reads the raw stderr, since a host's logger would hide what a plugin produces.
func (s subject) testQuietOutput(t *testing.T) {
	const forgery = "refused\n[ERROR] forged \x1b[2J\u009b"
	failingHook := script.Of(script.Nest(1, script.Fail(codes.Aborted, forgery)))
	var stderr syncBuffer
	p := s.launch(t, goplugin.WithOutput(io.Discard, &stderr), goplugin.WithEnv("GOPLUGIN_LOG_LEVEL=4"),
		withSetup(t, &pb.Setup{OnShutdown: []*pb.Script{failingHook}}))
	for level := range behaviour.Levels {
		p.do(t, script.Log(level, level.String(), nil)).want(t)
	}
	if p.Close() == nil {
		t.Error("Close succeeded, although a shutdown hook failed")
	}
	printed := stderr.String()
	for level, number := range behaviour.Levels {
		equal(t, "whether it produced "+level.String(), strings.Contains(printed, level.String()), number >= slog.LevelWarn)
	}
	contains(t, "stderr", printed, `refused\n[ERROR] forged`)
	if strings.Contains(printed, "\n[ERROR]") || strings.ContainsAny(printed, "\x1b\u009b") {
		t.Errorf("the host's error is not escaped in %q", printed)
	}
}
