package lane

import (
	"net"
	"sync"
	"sync/atomic"
)

// descriptors counts the sockets of this process's lanes, to and from all of its peers.
var descriptors atomic.Int64

// claimDescriptor counts a new lane's socket until release is first called. Lanes only save time,
// so they get an eighth of the descriptors that the process may have, and none of the last quarter.
func claimDescriptor(conn net.Conn) (release func(), ok bool) {
	// The system hands out the lowest free number, so the number tells how many are in use.
	number, limit := descriptorOf(conn)
	count := descriptors.Add(1)
	release = sync.OnceFunc(func() { descriptors.Add(-1) })
	if count > limit/8 || number >= limit-limit/4 {
		release()
		return nil, false
	}
	return release, true
}
