package fault

import (
	"fmt"
	"math"
	"os"
)

// windowsStatuses names the NTSTATUS values with which Windows most often ends a process.
var windowsStatuses = map[uint32]string{
	0x80000003: "breakpoint",
	0xC0000005: "access violation",
	0xC0000017: "out of memory",
	0xC000001D: "illegal instruction; the program may need a newer processor",
	0xC000007B: "the program or one of its DLLs is damaged, or is for another architecture",
	0xC0000094: "division by zero",
	0xC00000FD: "stack overflow",
	0xC0000135: "a DLL that the program needs was not found",
	0xC0000139: "a DLL lacks a function that the program needs",
	0xC000013A: "ended by Ctrl-C",
	0xC0000142: "a DLL failed to start",
	0xC0000374: "heap corruption",
	0xC0000409: "the program aborted, or overran a buffer",
	0xE0434352: "unhandled .NET exception",
	0xE06D7363: "unhandled C++ exception",
}

// DescribeExit says how a process ended.
func DescribeExit(code int, signal os.Signal) string {
	switch {
	case signal != nil:
		return "signal: " + signal.String()
	case code == -1:
		return "exit status unknown"
	case code >= 0 && code <= math.MaxUint16:
		return fmt.Sprintf("exit status %d", code)
	}
	// Only Windows has such codes, and its manuals list them in hexadecimal. They are negative
	// where an int has 32 bits.
	status := uint32(code)
	name, known := windowsStatuses[status]
	if known {
		return fmt.Sprintf("exit status 0x%08X: %s", status, name)
	}
	return fmt.Sprintf("exit status 0x%08X", status)
}
