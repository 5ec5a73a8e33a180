package blackbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

func TestAttachDetailsAsThePathAreNotShown(t *testing.T) {
	stored, err := os.ReadFile("../runtime/attach/testdata/format1.json")
	must(err)
	details, accept := string(stored), goplugin.Accept(probev1plugin.ProbeSpec)
	_, key, _ := strings.Cut(details, `"host_key":"`)
	_, running := newRig(t).launch("")

	_, launchErr := goplugin.Launch(t.Context(), details, accept)
	_, attachErr := goplugin.Launch(t.Context(), details, accept, goplugin.WithAttach(details))
	for name, test := range map[string]struct {
		err  error
		want string
	}{
		"Launch":     {launchErr, "give the details to goplugin.WithAttach"},
		"Reload":     {running.Reload(t.Context(), details), "give the details to goplugin.WithAttach"},
		"WithAttach": {attachErr, "(unnamed)"},
	} {
		if test.err == nil || !strings.Contains(test.err.Error(), test.want) || strings.Contains(test.err.Error(), key[len(key)-30:len(key)-10]) {
			t.Errorf("%s: got %v, want an error with %q and no part of the key", name, test.err, test.want)
		}
	}
}
