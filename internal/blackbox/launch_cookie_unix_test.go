//go:build unix

package blackbox_test

import (
	"strings"
	"testing"

	"github.com/goplugin/goplugin"
)

func TestRefusedCookieThatAShellMayDrop(t *testing.T) {
	for key, wantHint := range map[string]bool{"my-key": true, "MY_KEY": false} {
		_, err := goplugin.Launch(t.Context(), self(), mode(""), goplugin.Accept(goplugin.Protocol{CookieKey: key, CookieValue: "x", Version: 1}))
		if err == nil || !strings.Contains(err.Error(), "built for another host") || strings.Contains(err.Error(), "a shell may drop") != wantHint {
			t.Errorf("cookie key %s: got %v, want a refusal, with the hint about shells: %t", key, err, wantHint)
		}
	}
}
