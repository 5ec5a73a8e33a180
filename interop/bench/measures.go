package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin/internal/runtime/mtls"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
)

// sampler takes one sample, in a measure's unit. done releases what it holds.
type sampler struct {
	sample func() float64
	done   func()
}

// launcher starts a plugin under one of the hosts.
type launcher func() *host

// repeat runs op in a loop on each caller's goroutine for b.slice, and returns the elapsed microseconds per op.
func (b *bench) repeat(callers int, op func()) float64 {
	var running sync.WaitGroup
	var count atomic.Int64
	start := time.Now()
	for range callers {
		running.Go(func() {
			for more := true; more; more = time.Since(start) < b.slice {
				op()
				count.Add(1)
			}
		})
	}
	running.Wait()
	return microseconds(start) / float64(count.Load())
}

func microseconds(since time.Time) float64 {
	return float64(time.Since(since)) / float64(time.Microsecond)
}

func expect(got, want int) {
	if got != want {
		check(fmt.Errorf("a plugin answered with %d, want %d", got, want))
	}
}

func echo(h *host, size int) func() {
	req := &benchv1.Data{Data: make([]byte, size)}
	return func() { expect(len(must(h.echo(req)).GetData()), size) }
}

func (*bench) firstReply(launch launcher) sampler {
	return sampler{done: func() {}, sample: func() float64 {
		start := time.Now()
		h := launch()
		defer h.close()
		echo(h, 64)()
		return microseconds(start)
	}}
}

func (b *bench) unary(size, callers int) func(launcher) sampler {
	return func(launch launcher) sampler {
		h := launch()
		call := echo(h, size)
		return sampler{done: h.close, sample: func() float64 { return b.repeat(callers, call) }}
	}
}

func (b *bench) stream(launch launcher) sampler {
	const messages = 500
	h := launch()
	return sampler{done: h.close, sample: func() float64 {
		return b.repeat(1, func() {
			total := 0
			check(h.stream(messages, func(data *benchv1.Data) { total += len(data.GetData()) }))
			expect(total, messages*32<<10)
		}) / messages
	}}
}

func (b *bench) reader(launch launcher) sampler {
	h, data := launch(), make([]byte, 1<<10)
	return sampler{done: h.close, sample: func() float64 {
		return b.repeat(1, func() { expect(int(must(h.drain(data)).GetSize()), len(data)) })
	}}
}

func (b *bench) callback(launch launcher) sampler {
	h := launch()
	return sampler{done: h.close, sample: func() float64 {
		return b.repeat(1, func() { expect(len(must(h.ask()).GetData()), 64) })
	}}
}

// blank is a reader that leaves its caller's buffer as it is, so that only the library's work is measured.
type blank struct{}

func (blank) Read(p []byte) (int, error) { return len(p), nil }

// upload gives milliseconds.
func (b *bench) upload(launch launcher) sampler {
	h := launch()
	return sampler{done: h.close, sample: func() float64 {
		start := time.Now()
		expect(int(must(h.upload(io.LimitReader(blank{}, b.bulk))).GetSize()), int(b.bulk))
		return microseconds(start) / 1000
	}}
}

func idleMemory(field string) func(launcher) sampler {
	return func(launch launcher) sampler {
		return sampler{done: func() {}, sample: func() float64 {
			h := launch()
			defer h.close()
			echo(h, 64)()
			return statusKiB(h.pid, field)
		}}
	}
}

func (b *bench) binarySize(name string) sampler {
	return sampler{done: func() {}, sample: func() float64 { return float64(must(os.Stat(b.path(name))).Size()) / 1024 }}
}

func (b *bench) bareExec() sampler {
	return sampler{done: func() {}, sample: func() float64 {
		start, cmd := time.Now(), exec.Command(b.path("bare"))
		stdout := must(cmd.StdoutPipe())
		check(cmd.Start())
		defer func() { check(cmd.Wait()) }()
		must(bufio.NewReader(stdout).ReadString('\n'))
		return microseconds(start)
	}}
}

func (b *bench) bareEcho(size int) sampler {
	identity, socket := must(mtls.NewIdentity()), filepath.Join(b.dir, "socket")
	cmd := exec.Command(b.path("floor"), socket, strconv.Itoa(size), mtls.EncodePEM(identity.Certificate))
	stdout := must(cmd.StdoutPipe())
	check(cmd.Start())
	var certificate []byte
	must(fmt.Fscanf(stdout, "%x\n", &certificate))
	conn, message := must(tls.Dial("unix", socket, identity.Config(func() []byte { return certificate }))), make([]byte, size)
	return sampler{
		done: func() { check(errors.Join(conn.Close(), cmd.Wait())) },
		sample: func() float64 {
			return b.repeat(1, func() {
				must(conn.Write(message))
				must(io.ReadFull(conn, message))
			})
		},
	}
}
