// Package trampoline is the code that runs between a host and its confined plugin.
//
// The host starts its own executable again, with [EnvControl] set, and this package's
// initialiser takes that process over. The host then sends an image: the list of system
// calls that build the sandbox. Every decision is therefore made in the host, in ordinary Go.
//
//	host ── trampoline ── init ── plugin
//
// Init is PID 1 of the new namespaces. Where there are none, init adopts the plugin's orphans, and
// when init ends the trampoline kills them, as the kernel would.
//
// The package imports only syscall, so that it runs before any package that imports os.
package trampoline

// EnvControl holds the number of the descriptor that leads to the host.
const EnvControl = "GOPLUGIN_SANDBOX_CONTROL"

// Header begins an image. Its offsets count from the start of the image.
type Header struct {
	Size uint64
	// Steps is the offset of an array of [Step].
	Steps uint64
	// Pointers is the offset of an array of offsets. Each names a word of the image that holds an offset, and must become an address.
	Pointers, PointerCount uint64
	// Namespaces holds the flags for the clone that starts init, and may be 0.
	Namespaces uint64
	// Sharing is CLONE_VM or 0, for that clone and for the one that starts the plugin's process.
	Sharing uint64
	// Outer runs in the trampoline before that clone, and Forked after it.
	// Init runs in init, and Plugin in the process that ends it with exec.
	// Build runs in init beside Plugin, and returns after that exec.
	// Orphaned runs in the trampoline after a host that died.
	Outer, Forked, Init, Plugin, Build, Orphaned Section
	// Harmless has a bit for each supervised call that may proceed once the host has died.
	Harmless [8]uint64
	// FileLimit is filled in by the trampoline, with the RLIMIT_NOFILE that it was started with.
	FileLimit struct{ Cur, Max uint64 }
}

// Section is a range of the steps.
type Section struct{ From, To uint64 }

// Step is one system call.
type Step struct {
	Trap uint64
	Args [6]uint64
	// Result, unless it is 0, is the offset of the 32 bits that receive the call's result.
	Result uint64
	Kinds  [6]Kind
	// Optional means that a failure is passed over.
	Optional bool
	_        byte
}

// Kind says how an argument is read.
type Kind uint8

// The kinds of argument.
const (
	// Value is passed as it is.
	Value Kind = iota
	// Address is an offset, which is passed as an address.
	Address
	// Variable is the offset of an earlier step's result.
	Variable
)

// Report is a message to the host.
type Report struct{ Kind, Value, Errno int32 }

// The kinds of report.
const (
	// Failed has the index of a step, or [StepFork] or [StepClone].
	Failed = iota + 1
	// Descriptor carries a descriptor, and the host's own tag for it.
	Descriptor
	// Began comes from init, and so tells the host init's id.
	Began
	// Confined comes from the plugin's process just before exec, and so tells the host that process's id.
	Confined
	// Started means that the exec has happened.
	Started
	// Exited has the plugin's wait status.
	Exited
	// Ended has init's wait status. The trampoline sends it if the host has not yet said [Keep].
	Ended
)

// After an image, the host sends one of these bytes.
const (
	// Keep accepts the sandbox. The listener of the seccomp filter, if there is one, comes with it.
	Keep = 'k'
	// Again answers [Ended], and another image follows.
	Again = 'a'
)

// Notification is the kernel's seccomp_notif.
type Notification struct {
	ID            uint64
	Thread, Flags uint32
	Number        int32
	Arch          uint32
	Instruction   uint64
	Args          [6]uint64
}

// Response is the kernel's seccomp_notif_resp.
type Response struct {
	ID     uint64
	Result int64
	Error  int32
	Flags  uint32
}

// The failures that belong to no step.
const (
	// StepClone is the start of init, which makes any namespaces.
	StepClone = -1
	// StepFork is the start of the plugin's process.
	StepFork = -2
)
