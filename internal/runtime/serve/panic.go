package serve

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/logs"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// panicLogWait bounds how long a failed call waits for its host to take the stack.
const panicLogWait = 2 * time.Second

// logPanic puts a handler's stack in a foreign host's log. It bypasses slog's
// default logger, which the program may have pointed somewhere else.
func (s *server) logPanic(method string, recovered *wire.Panic) {
	summary := fmt.Sprintf("%s: %s panicked: %s", s.name(), fault.MethodName(method), recovered.GetValue())
	if s.plan.traits().ReadsLogs && !s.plan.waiting() {
		// Terraform would take a bare stack for a crash, and would log its lines only at debug level.
		slog.New(logs.NewHandler(s.sys.Stderr, slog.LevelError, foreignMaxLine)).Error(summary, "stack", recovered.GetStack())
		return
	}
	text := summary + "\n" + recovered.GetStack()
	_, _ = fmt.Fprint(s.sys.Stderr, text) // There is nowhere else to report a failure to print.
	if host := s.Latest(); host.Terms().HostAddress != "" {
		ctx, cancel := context.WithTimeout(s.serving, panicLogWait)
		defer cancel()
		s.plan.protocol.Dialect().Warn(ctx, host.Control, s.plan.program, text)
	}
}

// withStack adds the stack to the error of a start hook that has panicked, for a foreign host, which sees only stderr.
func withStack(err error) error {
	if recovered := fault.Recovered(err); recovered != nil {
		return fmt.Errorf("%w\n%s", err, recovered.GetStack())
	}
	return err
}
