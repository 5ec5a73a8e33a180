// The plugin serves Peer, and tells the host's journal when its hooks run.
package main

import (
	"context"
	"flag"
	"log/slog"
	"time"

	"example.com/user/gen/compatv1/compatv1plugin"
	"example.com/user/service"
	"github.com/goplugin/goplugin"
)

func main() {
	linger := flag.Duration("linger", 0, "how long the shutdown hook keeps the plugin in its stopping state")
	flag.Parse()
	compatv1plugin.ServePeer(&service.Peer{Name: "plugin"},
		service.Sentinels,
		goplugin.WithInfo("compat", "1.2.3"),
		goplugin.WithFeatures("fast"),
		goplugin.RequireHostService(compatv1plugin.JournalSpec),
		goplugin.OnStart(func(ctx context.Context) error {
			slog.Warn("starting", "answer", 42)
			return service.Note(ctx, "started")
		}),
		goplugin.OnShutdown(func(ctx context.Context) error {
			defer time.Sleep(*linger)
			return service.Note(ctx, "stopped")
		}),
	)
}
