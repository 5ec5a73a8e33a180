// Command reference is the behaviour suite's plugin in Go, which those in other languages must match.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/behaviour"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv2/behaviourv2plugin"
)

type edition string

func (e edition) Name(context.Context, *emptypb.Empty) (*wrapperspb.StringValue, error) {
	return wrapperspb.String(string(e)), nil
}

func main() {
	setup, err := behaviour.SetupFromEnv()
	if err != nil {
		log.Fatal(err)
	}
	actor := behaviour.Actor{Peer: goplugin.Host, Logger: slog.Default}
	opts := []goplugin.ServeOption{
		behaviourv1plugin.BindActor(actor),
		behaviourv1plugin.BindEdition(edition("first")),
		behaviourv2plugin.BindEdition(edition("second")),
		goplugin.WithInfo("behaviour", "1.2.3"),
		goplugin.WithFeatures("scripts"),
		behaviour.Sentinels,
	}
	hook := func(script *behaviourv1.Script) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := actor.Unary(ctx, script)
			return err
		}
	}
	for _, script := range setup.GetOnStart() {
		opts = append(opts, goplugin.OnStart(hook(script)))
	}
	for _, script := range setup.GetOnShutdown() {
		opts = append(opts, goplugin.OnShutdown(hook(script)))
	}
	if setup.GetRequireStage() {
		opts = append(opts, goplugin.RequireHostService(behaviourv1plugin.StageSpec))
	}
	fmt.Print(setup.GetBanner())
	goplugin.Serve(opts...)
}
