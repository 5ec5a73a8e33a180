package goplugin

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/inproc"
	"github.com/goplugin/goplugin/internal/runtime/mtls"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// inProcessChild is a plugin on a goroutine, for goplugintest. All but the process is real.
type inProcessChild struct {
	kill    context.CancelFunc
	signals chan os.Signal
	done    chan struct{}
	exit    process.Exit
}

func startInProcess(request *inproc.Request[ServeOption], name string, config process.Config) child {
	killed, kill := context.WithCancel(context.Background())
	c := &inProcessChild{kill: kill, signals: make(chan os.Signal, 1), done: make(chan struct{})}
	stdout, stderr := &gatedWriter{w: config.Stdout}, &gatedWriter{w: config.Stderr}
	sys := system{
		args: config.Args, stdout: stdout, stderr: stderr, signals: c.signals, killed: killed, identity: mtls.NewIdentity,
		getenv: func(key string) string {
			for _, entry := range slices.Backward(config.Env) {
				if value, ok := strings.CutPrefix(entry, key+"="); ok {
					return value
				}
			}
			return ""
		},
	}
	go func() {
		defer close(c.done)
		defer kill()
		c.exit.Code = serve(sys, slices.Concat([]ServeOption{WithInfo(name, "")}, request.Options))
		if killed.Err() != nil {
			c.exit = process.Exit{Code: -1, Signal: os.Kill}
		}
		stdout.close()
		stderr.close()
	}()
	request.Started(kill)
	return c
}

func (*inProcessChild) PID() int                { return os.Getpid() }
func (c *inProcessChild) Done() <-chan struct{} { return c.done }
func (c *inProcessChild) Exit() process.Exit    { return c.exit }
func (c *inProcessChild) Kill()                 { c.kill() }
func (*inProcessChild) Guard(string)            {}
func (*inProcessChild) Abandon()                {}

func (c *inProcessChild) Interrupt() {
	select {
	case c.signals <- os.Interrupt:
	default:
	}
}

// gatedWriter gives a writer what a pipe would: one write at a time, and none after the end.
type gatedWriter struct {
	mu sync.Mutex
	w  io.WriteCloser
}

func (g *gatedWriter) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.w == nil {
		return 0, io.ErrClosedPipe
	}
	return g.w.Write(p)
}

func (g *gatedWriter) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.w.Close() // It only flushes a line.
	g.w = nil
}
