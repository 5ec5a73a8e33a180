package lane

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/shm"
)

// Sharing says how one side moves its lanes to shared memory. The zero value leaves them on TLS.
type Sharing struct {
	// Exchange runs after a lane's greeting. It returns neither result if the lane stays on TLS.
	Exchange func(secure io.ReadWriter, raw net.Conn) (*shm.Conn, error)
	// Required is set for lanes to the host. Where there is an exchange, they are paid for through
	// their regions, and so cannot do without.
	Required bool
}

var errNotShared = errors.New("the lane got no shared memory")

// sharingKey is the metadata with which a request for lanes says that the caller will run the
// exchange. The greetings cannot settle that alone: a plugin may have several hosts attached, and
// knows only the last one's greeting.
const sharingKey = "goplugin-shared-memory"

// announce returns the context for a request for lanes.
func (s Sharing) announce(ctx context.Context) context.Context {
	if s.Exchange == nil {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, sharingKey, strconv.Itoa(shm.Version))
}

// agree returns how to serve the caller that has sent md. It removes the announcement from md, so
// that no handler sees the announcement.
func (s Sharing) agree(md metadata.MD) (Sharing, error) {
	announced := len(md[sharingKey]) > 0
	delete(md, sharingKey)
	switch {
	case announced && s.Exchange != nil:
		return s, nil
	case announced:
		return s, status.Error(codes.FailedPrecondition, "only one side would move the lanes to shared memory")
	}
	return Sharing{}, nil
}

// move returns the connection that carries a lane's frames from now on, and its region, if any.
func (s Sharing) move(secure io.ReadWriter, raw net.Conn) (io.ReadWriter, *shm.Conn, error) {
	if s.Exchange == nil {
		return secure, nil, nil
	}
	shared, err := s.Exchange(secure, raw)
	switch {
	case shared != nil:
		return shared, shared, nil
	case err == nil && s.Required:
		return nil, nil, errNotShared
	default:
		return secure, nil, err
	}
}
