//go:build !unix

package lane

import (
	"math"
	"net"
)

// descriptorOf reports no limit, because this system has none that lanes could approach.
func descriptorOf(net.Conn) (number, limit int64) { return 0, math.MaxInt32 }
