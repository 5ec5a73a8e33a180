//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// smallestPage is a size of which every page is a multiple.
const smallestPage = 4096

// call is a system call in which one of the plugin's threads waits.
type call struct {
	trampoline.Notification
	listener uintptr
}

func (c *call) ioctl(request uintptr, argument unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, c.listener, request, uintptr(argument))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// receive fails if a signal has withdrawn the call.
func (c *call) receive() error {
	c.Notification = trampoline.Notification{}
	_, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.Notification))
	return err
}

// answer takes what a [handler] returns, and reports whether the caller was still there.
func (c *call) answer(result int, err error) (heard bool) {
	response := trampoline.Response{ID: c.ID}
	switch errno, isErrno := errors.AsType[unix.Errno](err); {
	case err == nil:
		response.Result = int64(result)
	case errors.Is(err, errAnswered):
		return true
	case errors.Is(err, errProceed):
		response.Flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		response.Error = -int32(errno)
	default:
		response.Error = -int32(unix.EIO)
	}
	_, err = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response))
	return err == nil
}

// anySlot has [call.give] take the lowest free number, as the kernel would.
const anySlot = -1

// give answers the call with a copy of a descriptor, and returns the copy's number together with
// errAnswered. Of the flags, only O_CLOEXEC counts.
func (c *call) give(fd, slot, flags int) (int, error) {
	request := struct {
		id                            uint64
		flags, source, slot, newFlags uint32
	}{id: c.ID, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), newFlags: uint32(flags & unix.O_CLOEXEC)}
	if slot != anySlot {
		request.flags |= unix.SECCOMP_ADDFD_FLAG_SETFD
		request.slot = uint32(slot)
	}
	// A signal to this thread would withdraw the descriptor, and leave the call answered with 0.
	var all, previous unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &previous); err != nil {
		return 0, err
	}
	number, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &previous, nil) // The same call has just succeeded.
	if err != nil {
		return 0, err
	}
	return number, errAnswered
}

// stillWaits must follow each use of the thread's id, which could have passed to another process.
func (c *call) stillWaits() error {
	_, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.ID))
	return err
}

// integer returns an argument of which the kernel reads only 32 bits.
func (c *call) integer(i int) int { return int(int32(c.Args[i])) }

// proc returns the path of an entry in the calling thread's directory.
func (c *call) proc(name string) string { return family.Dir(int(c.Thread)) + "/" + name }

func descriptorName(fd int) string { return "fd/" + strconv.Itoa(fd) }

// CheckAccess says why the supervisor could not read the memory of a process.
func CheckAccess(pid int) error {
	if err := readMemory(pid, 0, make([]byte, 1)); !errors.Is(err, unix.EFAULT) {
		return err
	}
	return nil
}

func readMemory(pid int, address uint64, buffer []byte) error {
	local := []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}
	n, err := unix.ProcessVMReadv(pid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	if err == nil && n < len(buffer) {
		return unix.EFAULT
	}
	return err
}

// read copies some of the plugin's memory. The caller bounds the size.
func (c *call) read(address uint64, size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	buffer := make([]byte, size)
	if err := readMemory(int(c.Thread), address, buffer); err != nil {
		return nil, err
	}
	return buffer, c.stillWaits()
}

// text copies the string that an argument points to.
func (c *call) text(i int) (string, error) { return readText(c.Args[i], c.read) }

// readText never reads beyond the page on which the string ends, since the next may be unmapped.
func readText(address uint64, read func(address uint64, size int) ([]byte, error)) (string, error) {
	const partSize = 256
	var text []byte
	for len(text) < unix.PathMax {
		next := address + uint64(len(text))
		part, err := read(next, min(partSize, smallestPage-int(next%smallestPage), unix.PathMax-len(text)))
		if err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		text = append(text, part...)
		if ended {
			return string(text), nil
		}
	}
	return "", unix.ENAMETOOLONG
}

// write changes the plugin's memory through a file, which unlike an id cannot come to mean another
// process.
func (c *call) write(address uint64, content []byte) error {
	memory, err := c.openProc("mem", os.O_WRONLY)
	if err != nil {
		return err
	}
	defer closeFD(memory)
	if n, err := unix.Pwrite(memory, content, int64(address)); err != nil || n < len(content) {
		return unix.EFAULT
	}
	return nil
}

// openProc opens an entry in the calling thread's directory.
func (c *call) openProc(name string, flags int) (int, error) {
	fd, err := unix.Open(c.proc(name), flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	if err := c.stillWaits(); err != nil {
		closeFD(fd)
		return 0, err
	}
	return fd, nil
}
