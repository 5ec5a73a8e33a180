package process

import "time"

// Usage is what a process has taken of the machine. A figure that cannot be read is zero.
type Usage struct {
	// Memory is the resident set, in bytes.
	Memory int64
	// CPUTime is the time in user and in system mode.
	CPUTime time.Duration
}
