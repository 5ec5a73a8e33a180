//go:build linux || windows

package blackbox_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/goplugin/goplugin"
)

func init() {
	moreTraits["background-drain"] = func(*probe) []goplugin.ServeOption {
		finished := make(chan struct{})
		start := func(ctx context.Context) error {
			draining := goplugin.Draining(ctx)
			go func() {
				defer close(finished)
				<-draining
				slog.Info("the background work has finished")
			}()
			return nil
		}
		shutdown := func(context.Context) error {
			<-finished
			return nil
		}
		return []goplugin.ServeOption{goplugin.OnStart(start), goplugin.OnShutdown(shutdown)}
	}
}

func TestDrainingReachesAHooksBackgroundWork(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("background-drain")
	r.ok(plugin.Close())
	r.logs.await(r, "the background work has finished")
	equal(r, goplugin.Draining(r.ctx), nil)
}

func TestForeignPluginHasNoStacks(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("foreign", goplugin.WithInsecurePlaintext())
	r.is(errOf(plugin.Stacks(r.ctx)), errors.ErrUnsupported)
}
