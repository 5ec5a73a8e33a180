// Package trampoline is the code that runs between a host and its confined plugin.
//
// The host starts its own executable again, with [EnvControl] set, and this package's
// initialiser takes that process over. The host then sends an image: the list of system
// calls that build the sandbox. Every decision is therefore made in the host, in ordinary Go.
//
//	host ── trampoline ── init (PID 1 of the new namespaces) ── plugin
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
	// Namespaces holds the flags for clone. If it is 0, the trampoline runs Plugin itself, and there is no init.
	Namespaces uint64
	// Outer runs in the trampoline, Init in init, and Plugin in the process that ends it with exec.
	// Build runs in init beside Plugin, and returns after that exec.
	// Request runs in init for each byte that the host sends, and Orphaned in the trampoline after a host that died.
	Outer, Init, Plugin, Build, Request, Orphaned Section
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
	// Confined comes from the plugin's process just before exec, and so tells the host that process's id.
	Confined
	// Started means that the exec has happened.
	Started
	// Exited has the plugin's wait status.
	Exited
)

// The failures that belong to no step.
const (
	// StepClone is the making of the namespaces.
	StepClone = -1
	// StepFork is the start of the plugin's process.
	StepFork = -2
)
