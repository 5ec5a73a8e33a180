//go:build unix

package behaviour_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
)

func (s subject) testStacks(t *testing.T) { s.wantStacks(t) }

// wantStacks asks a plugin whose handlers wait, and then one whose handlers fill its limit and never yield.
func (s subject) wantStacks(t *testing.T, opts ...goplugin.LaunchOption) {
	p, err := s.tryLaunch(t, goplugin.WithGracePeriod(time.Millisecond), goplugin.WithMaxConcurrentCalls(2),
		goplugin.WithLaunchOptions(opts...))
	must(t, err)
	p.begin(t, script.Unary, script.Hang())
	where := "take"
	if s.Name == "typescript" {
		where = "/behaviour.v1.Actor/Unary"
	}
	p.awaitStacks(t, fmt.Sprintf("process %d:\n\t", p.PID()), where)

	p.begin(t, script.Unary, script.Spin())
	p.log.await(t, "spinning")
	p.awaitStacks(t, "spin")
	p.awaitStacks(t, "spin") // The first question has left it able to answer another.
}

// awaitStacks asks again, since a handler that has announced a step may not have reached it.
func (p *session) awaitStacks(t *testing.T, words ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for {
		stacks, err := p.Stacks(ctx)
		lacks := func(word string) bool { return !strings.Contains(stacks, word) }
		if err == nil && !slices.ContainsFunc(words, lacks) {
			return
		} else if ctx.Err() != nil {
			t.Fatalf("the stacks lack one of %q, with the error %v:\n%s", words, err, stacks)
		}
	}
}
