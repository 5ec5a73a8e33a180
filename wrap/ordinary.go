package wrap

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// An ordinary gRPC connection has no greeting to say which services the other side has, or which
// release it is from. So a client asks gRPC for the services when it is made, and the server states
// them in a trailer of each call, which the first release did not.

// servicesKey is that trailer. Its value is the called service's name, and then those of its
// value's optional ones.
const servicesKey = "goplugin-wrap-services"

// probeTimeout bounds the wait for a server while a client is made.
const probeTimeout = 5 * time.Second

// announce sets the trailer.
func (s *service) announce(ctx context.Context, value any) {
	names := s.name
	for _, optional := range s.optionalFor(value) {
		names += " " + optional.name
	}
	_ = grpc.SetTrailer(ctx, metadata.Pairs(servicesKey, names)) // It fails only where no client could read it.
}

// probe calls a method that no service has, and so runs nothing. It reports true only for a server
// in Go that has the service, since that words its answer in another way if it does not.
func probe(ctx context.Context, connection grpc.ClientConnInterface, service string) (bool, error) {
	err := connection.Invoke(ctx, "/"+service+"/goplugin_probe", new(emptypb.Empty), new(emptypb.Empty))
	if answer := status.Convert(err); answer.Code() == codes.Unimplemented {
		return strings.Contains(answer.Message(), "unknown method goplugin_probe for service"), nil
	}
	return false, err
}

// probeOptional returns the optional services that a server is found to have. If it cannot be
// reached, [Client.checkTrailer] finds later what was missed.
func (s *service) probeOptional(connection grpc.ClientConnInterface) []string {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	names := make([]string, len(s.optional()))
	var group sync.WaitGroup
	for i, optional := range s.optional() {
		group.Go(func() {
			if isServed, _ := probe(ctx, connection, optional.name); isServed {
				names[i] = optional.name
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// checkTrailer fails a call that has been answered, if the proxy is not like the server's value or
// the server may have lost something.
func (c *Client) checkTrailer(ctx context.Context, trailer metadata.MD, isPlain bool) error {
	var names []string
	if values := trailer.Get(servicesKey); len(values) > 0 {
		names = strings.Fields(values[len(values)-1])
	}
	switch {
	case len(names) > 0 && names[0] == c.service.name:
		for _, optional := range c.service.optional() {
			if slices.Contains(names, optional.name) != slices.Contains(c.offered, optional.name) {
				return fault.New(codes.FailedPrecondition, "the method has run, but only one of the server's value "+
					"and this client is an %s, since the server could not be asked when the client was made, "+
					"or has changed; dispense the client again", optional.goType)
			}
		}
		return nil
	case len(names) > 0 || isPlain || c.isForeign.Load():
		return nil
	}
	isGo, err := probe(ctx, c.connection, c.service.name)
	if isGo {
		return errFirstRelease("server")
	}
	c.isForeign.Store(err == nil)
	return err
}
