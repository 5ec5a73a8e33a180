//go:build !linux || goplugin_portable || (arm && !arm.7) || mips || mipsle

package shm

import (
	"errors"
	"net"
	"os"
)

// Supported reports whether this system can share memory. No side offers it here, so the functions
// below are never reached. That includes Linux on older ARM and on 32-bit MIPS, where Go may make
// 64-bit words atomic with a lock that the other process cannot see.
const Supported = false

func createRegion() (*os.File, []byte, error)     { return nil, nil, errors.ErrUnsupported }
func sendRegion(*net.UnixConn, *os.File) error    { return errors.ErrUnsupported }
func receiveRegion(*net.UnixConn) ([]byte, error) { return nil, errors.ErrUnsupported }
func sendByte(uintptr) error                      { return errors.ErrUnsupported }
func peerPID(*net.UnixConn) int                   { return 0 }
func unmapRegion([]byte)                          {}
func discardPages([]byte)                         {}
func yield()                                      {}

func nameSenders(*net.UnixConn, bool) error { return errors.ErrUnsupported }

func nextSender(*net.UnixConn) int { return 0 }
