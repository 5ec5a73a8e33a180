//go:build linux && !goplugin_portable && (!arm || arm.7) && !mips && !mipsle

package shm

import (
	"errors"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported reports whether this system can share memory.
const Supported = true

// seals fix a region's size for good. Touching a page that the other side had cut off would end
// this process.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// createRegion returns memory that is in no directory. The label only shows in the process's own
// list of mappings.
func createRegion() (*os.File, []byte, error) {
	fd, err := unix.MemfdCreate("goplugin-lane", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, err
	}
	file := os.NewFile(uintptr(fd), "region")
	err = file.Truncate(RegionSize)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	region, err := mapRegion(fd)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, region, nil
}

func mapRegion(fd int) ([]byte, error) {
	var stat unix.Stat_t
	sealed, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	err = errors.Join(err, unix.Fstat(fd, &stat))
	if err != nil {
		return nil, err
	}
	if sealed&seals != seals || stat.Size != RegionSize {
		return nil, errors.New("the region is not sealed at its size")
	}
	region, err := unix.Mmap(fd, 0, RegionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	// An exec drops the mapping anyway. This covers a child that is forked and runs on.
	err = unix.Madvise(region, unix.MADV_DONTFORK)
	if err != nil {
		unmapRegion(region)
		return nil, err
	}
	return region, nil
}

func unmapRegion(region []byte) { _ = unix.Munmap(region) } // It fails only for memory that is not mapped.

// discardPages frees the pages for both sides. They read as zeros afterwards.
func discardPages(part []byte) { _ = unix.Madvise(part, unix.MADV_REMOVE) } // After a failure the pages merely stay.

func sendRegion(socket *net.UnixConn, file *os.File) error {
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_, _, err := socket.WriteMsgUnix([]byte{0}, rights, nil)
	return err
}

// receiveRegion returns neither result if no region that can be used came, as when this process is
// out of descriptors.
func receiveRegion(socket *net.UnixConn) (region []byte, _ error) {
	control := make([]byte, unix.CmsgSpace(4))
	// Package net receives descriptors as close-on-exec.
	_, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			if region == nil {
				region, _ = mapRegion(fd)
			}
			_ = unix.Close(fd) // The mapping keeps the region.
		}
	}
	return region, nil
}

// peerPID returns the process that made the other end of a socket, or 0 if that is not known. The
// socket may be nil.
func peerPID(socket *net.UnixConn) (pid int) {
	if socket == nil {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { // After a failure the id stays unknown.
			credentials, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			if err == nil {
				pid = int(credentials.Pid)
			}
		})
	}
	return pid
}

// nameSenders has the kernel record who sends each message from now on, or stop doing so.
func nameSenders(socket *net.UnixConn, on bool) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	value := 0
	if on {
		value = 1
	}
	closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, value) })
	return errors.Join(closed, err)
}

// nextSender waits for a message, and returns the process that sent it, or 0 if that is not known.
// The message stays unread.
func nextSender(socket *net.UnixConn) (pid int) {
	defer func() { _ = nameSenders(socket, false) }() // The record only costs a little time.
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	// The credentials fill the buffer, so no descriptor that the sender has added can arrive.
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	var size int
	_ = raw.Read(func(fd uintptr) bool { // After a failure there are no credentials to find.
		_, size, _, _, err = unix.Recvmsg(int(fd), make([]byte, 1), control, unix.MSG_PEEK)
		return !errors.Is(err, unix.EAGAIN)
	})
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		if credentials, err := unix.ParseUnixCredentials(&message); err == nil {
			pid = int(credentials.Pid)
		}
	}
	return pid
}

// sendByte takes a full socket for success, since the other side then has bytes enough to wake it.
func sendByte(fd uintptr) error {
	var nothing byte
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&nothing)), 1)
	if errno == 0 || errno == unix.EAGAIN {
		return nil
	}
	return errno
}

// yield offers this thread's core to another thread. Go's scheduler need not hear of so short a
// call.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
