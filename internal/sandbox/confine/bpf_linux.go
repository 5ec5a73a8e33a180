//go:build linux && (amd64 || arm64)

package confine

import (
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// program is classic BPF. Every fragment below either returns or falls through to what follows it.
type program = []unix.SockFilter

// Where seccomp_data has the number of a call, and its architecture.
const callOffset, archOffset = 0, 4

var (
	allow = ret(unix.SECCOMP_RET_ALLOW)
	deny  = fail(unix.EPERM)
	// ignore makes a call succeed without doing anything.
	ignore = fail(0)
)

func ret(action uint32) program     { return program{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }
func fail(errno unix.Errno) program { return ret(unix.SECCOMP_RET_ERRNO | uint32(errno)) }
func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// loadArg loads the low half of an argument, which is all that the kernel reads of those that are tested here.
func loadArg(i uint32) program { return load(16 + 8*i) }

// mask keeps only some bits of the loaded value.
func mask(bits uint32) program {
	return program{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}}
}

// when runs then if the loaded value passes a test against any of the values.
func when(test uint16, values []uint32, then ...program) (p program) {
	if len(values) == 0 {
		return nil
	}
	body := slices.Concat(then...)
	if max(len(body), len(values)) > math.MaxUint8 {
		panic("sandbox: a rule of the filter is too long to jump over")
	}
	for i, value := range values {
		p = append(p, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i)})
	}
	p[len(p)-1].Jf = uint8(len(body))
	return append(p, body...)
}

func among(values []uint32, then ...program) program { return when(unix.BPF_JEQ, values, then...) }
func is(value uint32, then ...program) program       { return among([]uint32{value}, then...) }
func has(bits uint32, then ...program) program       { return when(unix.BPF_JSET, []uint32{bits}, then...) }

// pick returns one of two fragments.
func pick(condition bool, then, otherwise program) program {
	if condition {
		return then
	}
	return otherwise
}
