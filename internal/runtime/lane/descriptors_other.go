//go:build !unix

package lane

import "net"

// descriptorsAreScarce reports false, because this system has no limit that lanes could approach.
func descriptorsAreScarce(net.Conn) bool { return false }
