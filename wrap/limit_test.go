package wrap_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

func wantOverBudget(t *testing.T, what string, err error) {
	t.Helper()
	wantError(t, err, "memory budget")
	equal(t, "the code for "+what, status.Code(err), codes.ResourceExhausted)
}

func TestGoValuesCountAgainstTheBudget(t *testing.T) {
	s, _ := goplugintest.Launch(t, exactplugin.SubjectSpec, goplugintest.Subprocess("failing"), goplugin.WithMemoryBudget(16<<20))
	equal(t, "the number of pages that fit", len(must(s.Pages(2000))(t)), 2000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := s.Pages(40_000)
	runtime.ReadMemStats(&after)
	wantOverBudget(t, "160 MB of empty pages", err)
	equal(t, "whether the host allocated more than its budget", after.TotalAlloc-before.TotalAlloc > 16<<20, false)
	_, err = s.Funcs(10_000)
	wantOverBudget(t, "many functions", err)
}

func TestWhatAHostServesCountsAgainstTheBudget(t *testing.T) {
	host := hostSubject(t, subject{seal: func(_, _ []byte) []byte { return nil }}, goplugin.WithMemoryBudget(8<<20))
	_, err := host.Seal(make([]byte, 0, 16<<20), nil)
	wantOverBudget(t, "a large empty buffer", err)
	for range 4 {
		must(host.Seal(make([]byte, 0, 3<<20), nil))(t)
	}

	var held [][]func() error
	for err = nil; err == nil && len(held) < 20; {
		var funcs []func() error
		funcs, err = host.Funcs(500)
		held = append(held, funcs)
	}
	wantOverBudget(t, "functions that the plugin holds on to", err)
	equal(t, "the error of one that it got", held[0][0](), nil)
}

func TestSharedPointersAreRefusedEarly(t *testing.T) {
	doc := new(exact.Doc)
	for range 60 {
		doc = &exact.Doc{Parts: []*exact.Doc{doc, doc}}
	}
	_, err := copyOf(t, doc)
	wantError(t, err, "shares its parts so often")

	got := must(copyOf(t, &exact.Doc{Parts: slices.Repeat([]*exact.Doc{{Tags: []string{"a"}}}, 50_000)}))(t)
	equal(t, "whether many pointers to one value stay one", got.Parts[0] == got.Parts[49_999], true)
}

func TestManySlicesOfOneBuffer(t *testing.T) {
	s, _ := serveSubject(t, subject{hold: func(rows any) { slices.Reverse(rows.([][]byte)) }})
	buffer, rows := make([]byte, 140_000), make([][]byte, 140_000)
	for i := range rows {
		rows[i] = buffer[i : i+1]
	}
	must(s.Hold(rows))(t)
	equal(t, "whether the last row is the buffer's start", &rows[len(rows)-1][0] == &buffer[0], true)
}

// Quadratic work would take this test many minutes.
func TestLongListOfSentinels(t *testing.T) {
	reply := new(exactplugin.Error)
	for i := range 300_000 {
		reply.Sentinels = append(reply.Sentinels, "io.eof", fmt.Sprint("unknown.", i), "errors.unsupported")
	}
	s, _ := serveSubject(t, failing, watch(func(resp any, _ error) { resp.(*exactplugin.CountResponse).Error = reply }))
	_, err := s.Count("none")
	equal(t, "whether the error matches", errors.Is(err, errors.ErrUnsupported), true)
}
