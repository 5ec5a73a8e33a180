//go:build linux && (amd64 || arm64)

package trampoline

import (
	"syscall"
	"unsafe"
)

// exitFailed is the status of a trampoline that could not start the plugin.
const exitFailed = 126

func init() {
	value, _ := syscall.Getenv(EnvControl)
	if value == "" {
		return
	}
	var m machine
	for _, digit := range []byte(value) {
		m.control = m.control*10 + uintptr(digit-'0')
	}
	// Whoever starts the program supplies the image, and must gain no privilege by that.
	if Privileged() {
		refuse("a program that is set-user-ID, set-group-ID or has file capabilities cannot start a sandbox")
	}
	if _, err := syscall.GetsockoptInt(int(m.control), syscall.SOL_SOCKET, syscall.SO_TYPE); err != nil {
		refuse(EnvControl + " is set, but no host sent a sandbox; unset the variable")
	}
	if !m.load() {
		exit(exitFailed) // The host has given up the start, and knows why.
	}
	fileLimit := inheritedFileLimit()
	for again := true; again; again = m.attempt() && m.load() {
		(*Header)(m.image).FileLimit = fileLimit
	}
	exit(0)
}

// inheritedFileLimit returns the limit from before package syscall raised it, which programs that use select
// depend on. That package reveals the limit only by restoring it for an exec, so this makes an exec that fails.
func inheritedFileLimit() (inherited syscall.Rlimit) {
	var raised syscall.Rlimit
	// These calls cannot fail with such arguments, but for the exec, which must.
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &raised)
	_ = syscall.Exec("", nil, nil)
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &inherited)
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &raised) // Init holds a descriptor for each mount.
	return inherited
}

func refuse(reason string) {
	_, _ = syscall.Write(2, []byte("goplugin: "+reason+"\n")) // The exit status reports the failure too.
	exit(exitFailed)
}

// Privileged reports whether this program gained a privilege when it was started, or might have.
func Privileged() bool {
	const atSecure = 23
	fd, err := syscall.Open("/proc/self/auxv", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	var vector [64]struct{ key, value uint64 }
	_, _ = syscall.Read(fd, unsafe.Slice((*byte)(unsafe.Pointer(&vector)), unsafe.Sizeof(vector))) // A failure leaves no entry to find.
	_ = syscall.Close(fd)                                                                          // Nothing was written.
	for _, entry := range vector {
		if entry.key == atSecure {
			return entry.value != 0
		}
	}
	return true
}

// Code returns an address within this package's code, which shows whether the code is in the executable or in a library.
func Code() uintptr {
	function := refuse
	return **(**uintptr)(unsafe.Pointer(&function))
}

// load reads the image from the host.
func (m *machine) load() bool {
	if !m.fill(unsafe.Slice((*byte)(unsafe.Pointer(&m.Header)), unsafe.Sizeof(m.Header))) {
		return false
	}
	const flags = syscall.MAP_PRIVATE | syscall.MAP_ANON | syscall.MAP_POPULATE
	image, err := syscall.Mmap(-1, 0, int(m.Size), syscall.PROT_READ|syscall.PROT_WRITE, flags)
	if err != nil || !m.fill(image[unsafe.Sizeof(m.Header):]) {
		return false
	}
	m.image = unsafe.Pointer(&image[0])
	for _, offset := range unsafe.Slice((*uint64)(unsafe.Add(m.image, m.Pointers)), m.PointerCount) {
		*(*uintptr)(unsafe.Add(m.image, offset)) += uintptr(m.image)
	}
	return true
}

func (m *machine) fill(buffer []byte) bool {
	for len(buffer) > 0 {
		n, err := syscall.Read(int(m.control), buffer)
		if err == syscall.EINTR {
			continue
		} else if n <= 0 {
			return false
		}
		buffer = buffer[n:]
	}
	return true
}
