package lane

import (
	"errors"
	"io"
	"net"

	"github.com/goplugin/goplugin/internal/runtime/shm"
)

// Sharing says how one side moves its lanes to shared memory. The zero value leaves them on TLS.
type Sharing struct {
	// Exchange runs after a lane's greeting. It returns neither result if the lane stays on TLS.
	Exchange func(secure io.ReadWriter, raw net.Conn) (*shm.Conn, error)
	// Required is set for lanes to the host, which are paid for and bounded through their regions.
	Required bool
}

var errNotShared = errors.New("the lane got no shared memory")

// move returns the connection that carries a lane's frames from now on, and that again if it is shared memory.
func (s Sharing) move(secure io.ReadWriter, raw net.Conn) (io.ReadWriter, *shm.Conn, error) {
	if s.Exchange == nil {
		return secure, nil, nil
	}
	switch shared, err := s.Exchange(secure, raw); {
	case shared != nil:
		return shared, shared, nil
	case err == nil && s.Required:
		return nil, nil, errNotShared
	default:
		return secure, nil, err
	}
}
