//go:build linux && (amd64 || arm64)

package confine

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/trampoline"
)

// image assembles the system calls that the trampoline will make, and the memory that they read.
type image struct {
	header   trampoline.Header
	memory   []byte
	steps    []trampoline.Step
	pointers []uint64
	// explain words the failure of each step, and current does so for the steps that are added next.
	explain []func(syscall.Errno) error
	current func(syscall.Errno) error
	// control is the trampoline's descriptor for the host.
	control int
	// reached holds what [image.reach] has opened.
	reached map[string]arg
}

// arg is an argument of a system call.
type arg struct {
	kind  trampoline.Kind
	value uint64
}

func newImage(control int) *image {
	// These are enough for a usual policy, so that its image is never copied as it grows.
	const usualSteps, usualSize = 500, 56 << 10
	return &image{
		memory:  make([]byte, unsafe.Sizeof(trampoline.Header{}), usualSize),
		steps:   make([]trampoline.Step, 0, usualSteps),
		control: control,
		reached: map[string]arg{},
	}
}

func num(value int) arg { return arg{trampoline.Value, uint64(value)} }

var (
	zero = num(0)
	cwd  = num(unix.AT_FDCWD)
)

// at returns the address of a field within the value at an address.
func (a arg) at(offset uintptr) arg { return arg{trampoline.Address, a.value + uint64(offset)} }

// bytesOf returns the memory of values that hold no Go pointers.
func bytesOf[T any](values ...T) []byte {
	if len(values) == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*int(unsafe.Sizeof(values[0])))
}

// data stores bytes, aligned for any type and followed by a NUL, and returns their address.
func (m *image) data(content []byte) arg {
	address := arg{trampoline.Address, uint64(len(m.memory))}
	m.memory = append(append(m.memory, content...), make([]byte, 8-len(content)%8)...)
	return address
}

func (m *image) text(s string) arg { return m.data([]byte(s)) }

// point makes the word at one address point to another.
func (m *image) point(from, to arg) {
	binary.NativeEndian.PutUint64(m.memory[from.value:], to.value)
	m.pointers = append(m.pointers, from.value)
}

// texts stores strings as execve takes them.
func (m *image) texts(list []string) arg {
	array := m.data(make([]byte, 8*len(list)))
	for i, s := range list {
		m.point(array.at(uintptr(8*i)), m.text(s))
	}
	return array
}

// doing names the purpose of the steps that are added next.
func (m *image) doing(format string, args ...any) {
	m.current = func(errno syscall.Errno) error {
		return fmt.Errorf("sandbox: %s: %w", fmt.Sprintf(format, args...), errno)
	}
}

// needing is [image.doing] for steps that fail only where namespaces are not available.
func (m *image) needing(purpose string) {
	m.current = func(errno syscall.Errno) error { return namespaceError{purpose, errno} }
}

// call adds a step, and returns its result.
func (m *image) call(trap int, args ...arg) arg { return m.callInto(m.data(nil), trap, args...) }

// callInto adds a step whose result goes to an address, such as that of a field that a later step reads.
func (m *image) callInto(result arg, trap int, args ...arg) arg {
	step := trampoline.Step{Trap: uint64(trap), Result: result.value}
	for i, a := range args {
		step.Kinds[i], step.Args[i] = a.kind, a.value
	}
	m.steps, m.explain = append(m.steps, step), append(m.explain, m.current)
	return arg{trampoline.Variable, result.value}
}

// section returns the range of the steps that add adds.
func (m *image) section(add func()) trampoline.Section {
	from := len(m.steps)
	add()
	return trampoline.Section{From: uint64(from), To: uint64(len(m.steps))}
}

// optional lets the steps that add adds fail.
func (m *image) optional(add func()) {
	for s := m.section(add); s.From < s.To; s.From++ {
		m.steps[s.From].Optional = true
	}
}

func (m *image) open(path string, flags, mode int) arg {
	return m.call(unix.SYS_OPENAT, cwd, m.text(path), num(flags|unix.O_CLOEXEC), num(mode))
}

// reach opens a path that has no links in it, and refuses any that another process of the plugin
// has planted since. It goes one name at a time, since systemd can take openat2 away. A link in a
// file's place is opened as itself, which grants nothing.
func (m *image) reach(path string, mode fs.FileMode) arg {
	if fd, open := m.reached[path]; open {
		return fd
	}
	parent, name, flags := cwd, path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC
	if path != "/" {
		parent, name = m.reach(filepath.Dir(path), fs.ModeDir), filepath.Base(path)
	}
	if mode.IsDir() {
		flags |= unix.O_DIRECTORY
	}
	m.reached[path] = m.call(unix.SYS_OPENAT, parent, m.text(name), num(flags))
	return m.reached[path]
}

// leave closes what [image.reach] has opened.
func (m *image) leave() {
	for _, fd := range m.reached {
		m.call(unix.SYS_CLOSE, fd)
	}
	clear(m.reached)
}

// report sends a report that has no value. The kernel adds the sender's id.
func (m *image) report(kind int32) {
	m.write(num(m.control), string(bytesOf(trampoline.Report{Kind: kind})))
}

func (m *image) write(fd arg, content string) {
	m.call(unix.SYS_WRITE, fd, m.text(content), num(len(content)))
}

func (m *image) writeFile(path, content string, flags int) {
	fd := m.open(path, unix.O_WRONLY|flags, 0o444)
	m.write(fd, content)
	m.call(unix.SYS_CLOSE, fd)
}

// send passes a copy of a descriptor to the host under a tag, and closes it.
func (m *image) send(tag int, fd arg) {
	report, rights := bytesOf(trampoline.Report{Kind: trampoline.Descriptor, Value: int32(tag)}), unix.UnixRights(0)
	vector := m.data(bytesOf(unix.Iovec{Len: uint64(len(report))}))
	m.point(vector, m.data(report))
	control := m.data(rights)
	message := m.data(bytesOf(unix.Msghdr{Iovlen: 1, Controllen: uint64(len(rights))}))
	m.point(message.at(unsafe.Offsetof(unix.Msghdr{}.Iov)), vector)
	m.point(message.at(unsafe.Offsetof(unix.Msghdr{}.Control)), control)
	duplicate := m.callInto(control.at(unix.SizeofCmsghdr), unix.SYS_FCNTL, fd, num(unix.F_DUPFD_CLOEXEC), zero)
	m.call(unix.SYS_SENDMSG, num(m.control), message, num(unix.MSG_NOSIGNAL))
	m.call(unix.SYS_CLOSE, duplicate)
	m.call(unix.SYS_CLOSE, fd)
}

// failure returns the error for a report of the kind [trampoline.Failed].
func (m *image) failure(report trampoline.Report) error {
	switch errno := syscall.Errno(report.Errno); {
	case report.Value == trampoline.StepClone && m.header.Namespaces != 0 && errno != unix.EAGAIN && errno != unix.ENOMEM:
		return namespaceError{"create them", errno}
	case report.Value < 0:
		return fmt.Errorf("sandbox: start a process: %w", errno)
	default:
		return m.explain[report.Value](errno)
	}
}

func (m *image) encode() []byte {
	m.header.Steps = m.data(bytesOf(m.steps...)).value
	m.header.Pointers, m.header.PointerCount = m.data(bytesOf(m.pointers...)).value, uint64(len(m.pointers))
	m.header.Size = uint64(len(m.memory))
	copy(m.memory, bytesOf(m.header))
	return m.memory
}
