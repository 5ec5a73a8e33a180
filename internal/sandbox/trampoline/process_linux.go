//go:build linux && (amd64 || arm64)

package trampoline

import (
	"syscall"
	"unsafe"
)

const (
	// stackSize is ample, since the linker keeps code that cannot grow its stack within a kilobyte.
	stackSize = 16 << 10
	// stackAlignment is what both architectures ask of a stack pointer.
	stackAlignment = 16
)

// process is a child with a stack of its own, so that it can share the trampoline's memory and
// still run beside its parent. Two copies of that memory take as long as building a root directory
// does.
type process struct {
	machine
	stack [stackSize]byte
}

// These are variables, since the runtime neither moves nor frees those.
var initProcess, pluginProcess process

// startInit returns init's process id, or 0 after a failure.
func (m *machine) startInit() int {
	m.signals = ^uint64(0)
	// The arguments are valid.
	call(syscall.SYS_RT_SIGPROCMASK, sigSetMask, uintptr(unsafe.Pointer(&m.signals)), 0, sigsetSize, 0, 0)
	initProcess.machine = *m
	pluginProcess.machine = *m
	pid := initProcess.start(uintptr(m.Namespaces))
	if pid < 0 {
		m.tell(Failed, StepClone, pid.errno())
		return 0
	}
	return int(pid)
}

//go:nosplit
//go:norace
func (p *process) start(namespaces uintptr) (pid result) {
	top := (uintptr(unsafe.Pointer(&p.stack)) + stackSize) &^ (stackAlignment - 1)
	return clone(namespaces|uintptr(p.Sharing)|uintptr(syscall.SIGCHLD), top, p)
}

// Only the assembly calls enter, where linters do not look.
var _ = enter

// enter does not return.
//
//go:nosplit
//go:norace
func enter(p *process) {
	if p == &initProcess {
		p.runInit()
	} else {
		p.run(p.Plugin)
	}
	exit(0) // After init, the kernel or the trampoline kills every other process of the sandbox.
}
