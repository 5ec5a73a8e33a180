package interop_test

// These tests show our plugin's output and logs to hashicorp/go-plugin's host.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// awkwardAttributes would each crash hashicorp/go-plugin's host, or defeat its log parser, if the plugin logged them unchanged.
func awkwardAttributes() map[string][]any {
	return map[string][]any{
		"reserved keys":   {"@level", 1, "@message", nil, "@timestamp", true},
		"reserved group":  {slog.Group("@level", "a", 1)},
		"inlined group":   {slog.Group("", "@message", 2)},
		"slog's keys":     {"level", 3, "msg", []int{1}, "time", "never"},
		"not JSON":        {"nan", math.NaN(), "channel", make(chan int), "bytes", "\xff\n\x00"},
		"no float64":      {"modulus", new(big.Int).Lsh(big.NewInt(1), 2048)},
		"huge exponent":   {"raw", json.RawMessage(`{"n": 1e999}`)},
		"beyond its line": {"text", strings.Repeat("\x01", 100<<10)},
	}
}

func logAwkwardly(ctx context.Context, _ *echov1.Note) (*echov1.Note, error) {
	for _, level := range []slog.Level{slog.LevelDebug - 4, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		slog.With("count", 3).Log(ctx, level, "at "+level.String(), "cause", errors.New("disk full"), slog.Group("user", "name", "Ada"))
	}
	for name, attributes := range awkwardAttributes() {
		slog.WarnContext(ctx, name, attributes...)
	}
	return new(echov1.Note), nil
}

func TestTheirHostParsesLogs(t *testing.T) {
	harness.Sandbox(t)
	host := newTheirHost(t, ourPlugin)
	say(t, dispense[theirClient](t, host.Client), "log", "")

	// A line that the host cannot parse is the whole message of a debug record.
	record := func(level, message string) string {
		return host.log.Await(t, fmt.Sprintf(`\{"@level":%q,"@message":%q.*\n`, level, message))
	}
	for level, ours := range map[string]string{"trace": "DEBUG-4", "debug": "DEBUG", "info": "INFO", "warn": "WARN", "error": "ERROR"} {
		harness.Contains(t, record(level, "at "+ours), `"count":3`, `"cause":"disk full"`, `"user":{"name":"Ada"}`)
	}
	for name := range awkwardAttributes() {
		record("warn", name)
	}
	harness.Contains(t, record("warn", "reserved keys"), `"_@level":1`)
	harness.Contains(t, record("warn", "no float64"), "3231700607131100730")
}

func TestTheirHostGetsOutput(t *testing.T) {
	harness.Sandbox(t)
	host := newTheirHost(t, ourPlugin)
	client := dispense[theirClient](t, host.Client)

	long := strings.Repeat("more than a pipe holds ", 100<<10)
	say(t, client, "stdout", long)
	say(t, client, "stdout", "the end")
	host.stdout.Await(t, "the end\n")
	if got, want := host.stdout.String(), long+"\nthe end\n"; got != want {
		t.Errorf("the %d bytes of stdout that arrived differ from the %d that the plugin wrote", len(got), len(want))
	}

	say(t, client, "stderr", "[WARN] on stderr")
	host.log.Await(t, `"@level":"warn","@message":"\[WARN\] on stderr"`)

	_, err := client.Say(t.Context(), &echov1.Note{Op: "crash", Text: "last words"})
	harness.Fails(t, err, "Unavailable")
	host.log.Await(t, `"@level":"error","@message":"panic: last words"`)
	// hashicorp/go-plugin's host does not clean up after a plugin that has crashed.
	harness.Must(t, os.RemoveAll(filepath.Dir(host.ReattachConfig().Addr.String())))
}

// printTooMuch prints more than the plugin buffers for a host that has not connected yet.
func printTooMuch(context.Context) error {
	for i := range 500 {
		fmt.Println("line", i)
	}
	fmt.Println(strings.Repeat("x", 16<<20))
	return nil
}

func TestOutputBeforeTheirHostConnects(t *testing.T) {
	harness.Sandbox(t)
	host := newTheirHost(t, ourChattyPlugin)
	harness.Equal(t, "Say", say(t, dispense[theirClient](t, host.Client), "", "hello"), "hello")
	host.stdout.Await(t, "^line 0\n")
	host.stdout.Await(t, "\nline 499\n")
}
