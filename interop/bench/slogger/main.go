// The benchmark's plugin that logs through slog, on goplugin with default options.
package main

import (
	"context"
	"log/slog"

	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
	"github.com/goplugin/goplugin/interop/bench/gen/bench/v1/benchv1plugin"
)

// records is how many records a call logs.
const records = 1000

func main() { benchv1plugin.ServeBench(logger{}) }

type logger struct {
	benchv1plugin.UnimplementedBench
}

// Echo logs records that quote the request.
func (logger) Echo(_ context.Context, req *benchv1.Data) (*benchv1.Data, error) {
	text := string(req.GetData())
	for i := range records {
		slog.Info("copied a file", "number", i, "cached", true, "detail", text)
	}
	return req, nil
}
