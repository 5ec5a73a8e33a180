//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

func init() { maps.Copy(attempts, supervisedAttempts) }

// supervisedAttempts are the actions on which a supervisor or a filter decides, where Landlock cannot.
var supervisedAttempts = map[string]func(text string, number int) error{
	"open":  func(path string, flags int) error { return withOpen(path, flags, func(int) error { return nil }) },
	"chown": func(path string, _ int) error { return os.Chown(path, os.Geteuid(), os.Getegid()) },
	"fchmod": func(path string, mode int) error {
		return withOpen(path, unix.O_RDONLY, func(fd int) error { return unix.Fchmod(fd, uint32(mode)) })
	},
	// This is how the C library does lchmod.
	"chmod-by-proc": func(path string, mode int) error {
		return withOpen(path, unix.O_PATH, func(fd int) error { return unix.Chmod(fmt.Sprint("/proc/self/fd/", fd), uint32(mode)) })
	},
	"set-flags": func(path string, _ int) error {
		const noDump = 0x40
		return withOpen(path, unix.O_RDONLY, func(fd int) error {
			flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
			return errors.Join(err, unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noDump)))
		})
	},
	"set-attribute": func(path string, _ int) error { return unix.Setxattr(path, "user.test", []byte("value"), 0) },
	"get-attribute": func(path string, _ int) error {
		value := make([]byte, 100)
		n, err := unix.Getxattr(path, "user.test", value)
		if err == nil && string(value[:n]) != "value" {
			return fmt.Errorf("the attribute is %q", value[:n])
		}
		return err
	},
	"fast-open": func(address string, _ int) error {
		return withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error {
			return unix.Sendto(fd, []byte("ping"), unix.MSG_FASTOPEN, sockaddr(address))
		})
	},
	// The socket never connects, so the option sends nothing anywhere.
	"source-route": func(string, int) error {
		const looseRoute = "\x83\x07\x04\x7f\x00\x00\x01\x00"
		return withSocket(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error {
			return unix.SetsockoptString(fd, unix.SOL_IP, unix.IP_OPTIONS, looseRoute)
		})
	},
	"send-datagram": func(path string, fromPair int) error {
		send := func(fd int) error { return unix.Sendmsg(fd, []byte("ping"), nil, &unix.SockaddrUnix{Name: path}, 0) }
		if fromPair == 0 {
			return withSocket(unix.AF_UNIX, unix.SOCK_DGRAM, send)
		}
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		return send(pair[0])
	},
	"listen": func(text string, _ int) error {
		listener, err := net.Listen(pair(text))
		if err != nil {
			return err
		}
		return listener.Close()
	},
	"undumpable": func(string, int) error {
		return errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	},
	"signal-thread": func(_ string, pid int) error { return unix.Tgkill(pid, pid, unix.SIGCONT) },
	"signal-pidfd": func(_ string, pid int) error {
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return err
		}
		return errors.Join(unix.PidfdSendSignal(fd, unix.SIGCONT, nil, 0), unix.Close(fd))
	},
	"pin": func(_ string, pid int) error {
		var cores unix.CPUSet
		return errors.Join(unix.SchedGetaffinity(0, &cores), unix.SchedSetaffinity(pid, &cores))
	},
}

func withOpen(path string, flags int, use func(fd int) error) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(fd), unix.Close(fd))
}

func withSocket(family, kind int, use func(fd int) error) error {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(fd), unix.Close(fd))
}

func sockaddr(address string) *unix.SockaddrInet4 {
	parsed := netip.MustParseAddrPort(address)
	return &unix.SockaddrInet4{Addr: parsed.Addr().As4(), Port: int(parsed.Port())}
}
