//go:build linux && (amd64 || arm64)

package trampoline

import "syscall"

// result is what the kernel returns: a value, or the negative of an error's number.
type result int

//go:nosplit
//go:norace
func (r result) errno() syscall.Errno {
	if r >= 0 {
		return 0
	}
	return syscall.Errno(-r)
}

// call makes a system call. In a build for a debugger, [syscall.RawSyscall6] takes more stack than
// the linker allows to code that cannot grow its stack.
//
//go:noescape
func call(trap, a1, a2, a3, a4, a5, a6 uintptr) result

// clone makes the system call of that name. The child calls [enter] on its own stack.
func clone(flags, stack uintptr, p *process) result
