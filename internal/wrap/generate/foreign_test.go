package generate_test

import (
	"strings"
	"testing"
)

func TestResponseWriterIsRefused(t *testing.T) {
	t.Parallel()
	config := newPackage(t, `import "net/http"
type API interface {
	Serve(w http.ResponseWriter) error
	Stream(w Flushing) error
	Fetch() (Reply, error)
}
type Flushing interface { http.ResponseWriter; http.Flusher }
type Reply interface { Header() http.Header }`)
	_, err := run(t, config)
	wantError(t, err, "api.go:4:8: http.ResponseWriter.Header cannot cross, because it would return a copy")
	wantError(t, err, "--omit http.ResponseWriter.Header")
	wantError(t, err, "api.go:5:9: Flushing.Header cannot cross")
	wantError(t, err, "--omit api.Flushing.Header")

	config.Omit = []string{"http.ResponseWriter.Header", "api.Flushing.Header"}
	_, err = run(t, config)
	check(t, err)
}

func TestAdviceForAnotherPackagesInterface(t *testing.T) {
	t.Parallel()
	config := newPackage(t, `import "log/slog"
type API interface {
	Handler() (slog.Handler, error)
	Watch(events chan int) error
}`)
	_, err := run(t, config)
	wantError(t, err, "slog.Record.front cannot cross")
	wantError(t, err, "slog.Value cannot cross")
	wantError(t, err, "use a function or an iter.Seq")
	for line := range strings.Lines(err.Error()) {
		hasAdvice := strings.Contains(line, "; in place of slog.Handler, declare an interface of your own")
		if hasAdvice == strings.Contains(line, "API.Watch") {
			t.Errorf("the advice does not fit: %s", line)
		}
	}
}
