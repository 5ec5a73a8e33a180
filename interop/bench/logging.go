package main

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/goplugin/goplugin"
	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
)

// records is how many records slogger and hclogger log in one call.
const records = 1000

// logging compares the time of a record, from the plugin's logger to the writer of the host's. Both
// hosts write text at info level.
func logging(name string, size int) feature {
	const phrase = `/srv/data/report.csv has "3 rows"; `
	req := &benchv1.Data{Data: []byte(strings.Repeat(phrase, size/len(phrase)+1)[:size])}
	prepare := func(ctx context.Context, b *bench, _ string) (ours, theirs sampler, err error) {
		measure := func(h *host, log *recordCounter) sampler {
			return sampler{done: h.close, sample: func() float64 {
				return b.repeat(1, func() {
					must(h.echo(req))
					select {
					case <-log.full:
					case <-time.After(time.Minute):
						panic("records have been lost")
					}
				}) / records
			}}
		}
		ourLog, theirLog := newRecordCounter(), newRecordCounter()
		ourLogger := goplugin.WithLogger(slog.New(slog.NewTextHandler(ourLog, nil)))
		theirLogger := hclog.New(&hclog.LoggerOptions{Output: theirLog, Level: hclog.Info})
		ours = measure(ourHost(ctx, b.program("interop/bench/slogger"), ourLogger), ourLog)
		theirHost := rpcHost(b.program("interop/bench/hclogger"), func(c *plugin.ClientConfig) { c.Logger = theirLogger })
		return ours, measure(theirHost, theirLog), nil
	}
	return feature{name: name, peer: "go-plugin with hclog", unit: "µs", rounds: 21, prepare: prepare}
}

// recordCounter is the writer of a host's logger, which writes one record at a time.
type recordCounter struct {
	count int
	// full gets a value when all the records of a call have been written.
	full chan struct{}
}

func newRecordCounter() *recordCounter { return &recordCounter{full: make(chan struct{}, 1)} }

func (c *recordCounter) Write(record []byte) (int, error) {
	if bytes.Contains(record, []byte("cached=true")) {
		c.count++
	}
	if c.count == records {
		c.count = 0
		c.full <- struct{}{}
	}
	return len(record), nil
}
