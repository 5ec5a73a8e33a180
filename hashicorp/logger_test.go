package hashicorp_test

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/goplugin/goplugin/hashicorp"
)

func TestLoggerKeepsLevelsNamesAndAttributes(t *testing.T) {
	for _, level := range []hclog.Level{hclog.Trace, hclog.Warn} {
		var log transcript
		logger := hclog.New(&hclog.LoggerOptions{Name: "host", Output: &log, Level: level, DisableTime: true})
		p := launch(t, hashicorp.WithLogger(logger.With("zone", "eu")))
		do(t, p, "log", "full\n[ERROR] forged\x1b")
		log.await(t, `[WARN]  host.probe.db: full\n[ERROR] forged\x1b: zone=eu disk.name=sda free=3`)
		traced := strings.Contains(log.String(), "[TRACE] host.probe.db: tracing")
		equal(t, "has the trace", traced, level == hclog.Trace)
	}
}
