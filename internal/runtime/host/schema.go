package host

import (
	"context"
	"log/slog"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/schema"
)

// prepareSchemas computes the host's digests while the process starts. They are kept for the life of
// the program.
func (p *Plugin) prepareSchemas() {
	services := p.config.Services.Names()
	for _, a := range p.config.Accepted {
		services = append(services, a.Service)
	}
	schema.Digests(services)
}

// compareSchemas makes the calls fail that would misread data, given the two sides' .proto files.
func (s *Session) compareSchemas(ctx context.Context) error {
	config := s.config
	remote := schema.Remote{
		Hello: s.link.Hello(), HostServices: config.Services.Names(),
		Call: s.link.Control, PartSize: s.link.ChunkSize(),
	}
	comparison, err := remote.Compare(ctx)
	if err != nil {
		return err
	}
	conflicts := comparison.Conflicts()
	if len(conflicts) > 0 && config.StrictSchema {
		return &fault.SchemaError{Plugin: s.side.Plugin, Conflicts: conflicts}
	}
	for _, conflict := range conflicts {
		s.output.Log(slog.LevelWarn, "the plugin's schema conflicts with the host's, so some calls will fail",
			"conflict", conflict)
	}
	s.link.SetDrift(comparison.Drift())
	close(s.compared)
	return nil
}
