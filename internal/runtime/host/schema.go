package host

import (
	"context"
	"log/slog"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/schema"
)

// prepareSchemas computes the host's digests while the process starts. They are kept for the life of the program.
func (p *Plugin) prepareSchemas() {
	services := p.config.Services.Names()
	for _, a := range p.config.Accepted {
		services = append(services, a.Service)
	}
	schema.Digests(services)
}

// checkSchemas reports the differences between the two sides' .proto files that would corrupt data.
func (s *Session) checkSchemas(ctx context.Context) error {
	config := &s.plugin.config
	conflicts, err := schema.Remote{
		Hello: s.link.Hello(), HostServices: config.Services.Names(), Call: s.link.Control, PartSize: s.link.ChunkSize(),
	}.Conflicts(ctx)
	switch {
	case err != nil && (config.StrictSchema || ctx.Err() != nil):
		return err
	case err != nil:
		s.output.Log(slog.LevelWarn, "the plugin's schema could not be compared with the host's", "error", err)
	case len(conflicts) > 0 && config.StrictSchema:
		return &fault.SchemaError{Plugin: s.side.Plugin, Conflicts: conflicts}
	}
	for _, conflict := range conflicts {
		s.output.Log(slog.LevelWarn, "the plugin's schema conflicts with the host's, so data can be lost or misread", "conflict", conflict)
	}
	return nil
}
