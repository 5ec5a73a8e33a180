package process

import (
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var getProcessMemoryInfo = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetProcessMemoryInfo")

// Measure returns the usage of a running process.
func Measure(pid int) (usage Usage) {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	if err != nil {
		return usage
	}
	defer func() { _ = windows.CloseHandle(process) }() // The handle is open.
	var created, exited, kernel, user windows.Filetime
	if windows.GetProcessTimes(process, &created, &exited, &kernel, &user) == nil {
		usage.CPUTime = durationOf(kernel) + durationOf(user)
	}
	// This is PROCESS_MEMORY_COUNTERS.
	var counters struct {
		_          [2]uint32
		_          uintptr
		workingSet uintptr
		_          [6]uintptr
	}
	if ok, _, _ := getProcessMemoryInfo.Call(uintptr(process), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters)); ok != 0 {
		usage.Memory = int64(counters.workingSet)
	}
	return usage
}

func durationOf(t windows.Filetime) time.Duration {
	return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100 * time.Nanosecond
}
