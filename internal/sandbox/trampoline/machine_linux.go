//go:build linux && (amd64 || arm64)

package trampoline

import (
	"syscall"
	"unsafe"
)

// The code in this file runs in init and in the plugin's process, which may share the trampoline's
// memory and are unknown to its runtime. It must not allocate, grow its stack, store a pointer or
// call the race detector.

const (
	sigsetSize = 8
	sigSetMask = 2
	pollIn     = 1
	// pollHangUp is POLLRDHUP, by which init watches the host and leaves its messages to the trampoline.
	pollHangUp = 0x2000
	// orphanGrace is the plugin's time to exit after the host's death, in nanoseconds beyond one second.
	// It outlasts the 1.5 seconds that goplugin's plugins allow their hooks, and ends before the host's guard kills the trampoline.
	orphanGrace = 600e6
	// busyTries bounds the attempts, 10 ms apart, to run a file that the host has only just written.
	busyTries = 40
)

type pollFD struct {
	fd              int32
	events, revents int16
}

// machine runs an image. Each process has its own.
type machine struct {
	Header
	image   unsafe.Pointer
	control uintptr

	// The rest is scratch space, which would not fit on a stack that cannot grow.
	args    [6]uintptr
	report  Report
	signals uint64
	polled  [2]pollFD
	// received is a signalfd_siginfo, which begins with the signal's number.
	received     [32]uint32
	pause, grace syscall.Timespec
	status       int32
}

//go:nosplit
//go:norace
func exit(status uintptr) {
	call(syscall.SYS_EXIT_GROUP, status, 0, 0, 0, 0, 0) // It does not return.
}

//go:nosplit
//go:norace
func (m *machine) tell(kind, value int32, errno syscall.Errno) {
	m.report = Report{kind, value, int32(errno)}
	// It fails only if the host is gone.
	call(syscall.SYS_SENDTO, m.control, uintptr(unsafe.Pointer(&m.report)), unsafe.Sizeof(m.report), syscall.MSG_NOSIGNAL, 0, 0)
}

// run ends the process if a step fails, so that no plugin starts in half a sandbox.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *machine) run(section Section) {
	for index, tries := section.From, 0; index < section.To; index++ {
		step := (*Step)(unsafe.Add(m.image, m.Steps+index*uint64(unsafe.Sizeof(Step{}))))
		for i := range m.args {
			m.args[i] = uintptr(step.Args[i])
			switch step.Kinds[i] {
			case Address:
				m.args[i] += uintptr(m.image)
			case Variable:
				m.args[i] = uintptr(*(*int32)(unsafe.Add(m.image, step.Args[i])))
			}
		}
		outcome := call(uintptr(step.Trap), m.args[0], m.args[1], m.args[2], m.args[3], m.args[4], m.args[5])
		if step.Result != 0 {
			*(*int32)(unsafe.Add(m.image, step.Result)) = int32(outcome)
		}
		switch errno := outcome.errno(); {
		case errno == syscall.ETXTBSY && tries < busyTries:
			m.pause.Nsec = 10e6
			call(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&m.pause)), 0, 0, 0, 0, 0) // A short pause will do.
			index, tries = index-1, tries+1
		case errno != 0 && !step.Optional:
			m.tell(Failed, int32(index), errno)
			exit(exitFailed)
		}
	}
}

// runInit starts the plugin's process, and attends it. Init keeps every signal blocked, since the
// handlers that it inherits need the runtime.
//
//go:nosplit
//go:norace
func (m *machine) runInit() {
	m.run(m.Init)
	signals := call(syscall.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&m.signals)), sigsetSize,
		syscall.O_CLOEXEC, 0, 0)
	m.require(signals)
	pid := pluginProcess.start(0)
	m.require(pid)
	m.run(m.Build)
	m.tell(Started, 0, 0)
	m.supervise(uintptr(pid), uintptr(signals))
}

// require ends init if a call that starts the plugin's process has failed.
//
//go:nosplit
//go:norace
func (m *machine) require(outcome result) {
	if outcome < 0 {
		m.tell(Failed, StepFork, outcome.errno())
		exit(exitFailed)
	}
}

// supervise is init's work. It returns when the plugin has ended, has outlived the host for too long, or can no longer be watched.
//
//go:nosplit
//go:norace
func (m *machine) supervise(plugin, signals uintptr) {
	m.polled[0].fd, m.polled[0].events = int32(signals), pollIn
	m.polled[1].fd, m.polled[1].events = int32(m.control), pollHangUp
	m.grace = syscall.Timespec{Sec: 1, Nsec: orphanGrace}
	var timeout uintptr
	for {
		// The kernel takes the time that has passed from the timeout.
		n := call(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&m.polled)), 2, timeout, 0, 0, 0)
		if n.errno() == syscall.EINTR {
			continue
		} else if n <= 0 {
			return
		}
		if m.polled[0].revents != 0 && m.read(signals) {
			if signal := syscall.Signal(m.received[0]); signal != syscall.SIGCHLD {
				kill(-plugin, signal)
			} else if ended, alone := m.reap(plugin); ended && timeout == 0 || alone {
				return // After the host's death, a plugin behind a wrapper that has exited still gets its time.
			}
		}
		if m.polled[1].revents == 0 {
			continue
		}
		// The host has died. Only the plugin gets SIGTERM, since its shutdown hooks may need its children.
		kill(plugin, syscall.SIGTERM)
		kill(-plugin, syscall.SIGCONT)
		m.polled[1].fd, timeout = -1, uintptr(unsafe.Pointer(&m.grace))
	}
}

//go:nosplit
//go:norace
func (m *machine) read(signals uintptr) bool {
	return call(syscall.SYS_READ, signals, uintptr(unsafe.Pointer(&m.received)), unsafe.Sizeof(m.received), 0, 0, 0) > 0
}

// reap collects every process that has ended, and reports whether the plugin was among them, and whether none is left.
//
//go:nosplit
//go:norace
func (m *machine) reap(plugin uintptr) (ended, alone bool) {
	for {
		pid := call(syscall.SYS_WAIT4, ^uintptr(0), uintptr(unsafe.Pointer(&m.status)), syscall.WNOHANG|syscall.WALL, 0, 0, 0)
		if pid <= 0 {
			return ended, pid.errno() == syscall.ECHILD
		}
		if uintptr(pid) == plugin {
			m.tell(Exited, m.status, 0)
			ended = true
		}
	}
}

//go:nosplit
//go:norace
func kill(target uintptr, signal syscall.Signal) {
	call(syscall.SYS_KILL, target, uintptr(signal), 0, 0, 0, 0) // It fails only if the target has ended.
}
