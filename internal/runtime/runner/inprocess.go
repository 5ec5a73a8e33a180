package runner

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// InProcess runs a plugin on a goroutine, for goplugintest. Everything but the process is real.
type InProcess struct {
	// Main stands for the plugin's program, and returns its exit status.
	Main func(Simulated) int
	// Started receives the function that crashes each plugin.
	Started func(crash func())
}

// Simulated is what a plugin on a goroutine has in place of a process.
type Simulated struct {
	Name           string
	Launch         dialect.Launch
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal
	// Killed ends the plugin as SIGKILL would.
	Killed context.Context
}

// Prepare implements [Runner].
func (p InProcess) Prepare(r Request) (Process, *fault.LaunchError) {
	return prepareChild(r, func(config process.Config) (child, error) { return p.start(NameOf(r.Command.Path), config), nil })
}

func (p InProcess) start(name string, config process.Config) *goroutineChild {
	killed, kill := context.WithCancel(context.Background())
	c := &goroutineChild{kill: kill, signals: make(chan os.Signal, 1), done: make(chan struct{})}
	stdout, stderr := &gatedWriter{w: config.Stdout}, &gatedWriter{w: config.Stderr}
	getenv := func(key string) string {
		for _, entry := range slices.Backward(config.Env) {
			if value, ok := strings.CutPrefix(entry, key+"="); ok {
				return value
			}
		}
		return ""
	}
	go func() {
		defer close(c.done)
		defer kill()
		c.exit.Code = p.Main(Simulated{
			Name: name, Launch: dialect.Launch{Getenv: getenv, Args: config.Args},
			Stdout: stdout, Stderr: stderr, Signals: c.signals, Killed: killed,
		})
		if killed.Err() != nil {
			c.exit = process.Exit{Code: -1, Signal: os.Kill}
		}
		stdout.close()
		stderr.close()
	}()
	p.Started(kill)
	return c
}

type goroutineChild struct {
	kill    context.CancelFunc
	signals chan os.Signal
	done    chan struct{}
	exit    process.Exit
}

func (*goroutineChild) PID() int                { return os.Getpid() }
func (c *goroutineChild) Done() <-chan struct{} { return c.done }
func (c *goroutineChild) Exit() process.Exit    { return c.exit }
func (c *goroutineChild) Kill()                 { c.kill() }
func (*goroutineChild) Abandon()                {}

func (c *goroutineChild) Interrupt() {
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
