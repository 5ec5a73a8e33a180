// Package family reads from /proc how processes are related.
package family

import (
	"bytes"
	"os"
	"strconv"
)

// Dir returns the directory of a process or a thread.
func Dir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

// Stat returns the fields of /proc/PID/stat that follow the process's name.
func Stat(pid int) ([][]byte, error) {
	stat, err := os.ReadFile(Dir(pid) + "/stat")
	return bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]), err
}

// Number returns 0 for a field that is missing or is not a number.
func Number(fields [][]byte, i int) int64 {
	if i >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseInt(string(fields[i]), 10, 64)
	return n
}

// Descends reports whether a process or a thread lies below an ancestor.
func Descends(pid, ancestor int) bool {
	const parentField = 1
	for pid > 1 {
		fields, _ := Stat(pid) // A process that has ended has no parent.
		pid = int(Number(fields, parentField))
		if pid == ancestor {
			return true
		}
	}
	return false
}

// Children returns the children of all the threads of a process.
func Children(pid int) (children []int) {
	threads, _ := os.ReadDir(Dir(pid) + "/task") // A process that has ended has no children.
	for _, thread := range threads {
		list, _ := os.ReadFile(Dir(pid) + "/task/" + thread.Name() + "/children")
		fields := bytes.Fields(list)
		for i := range fields {
			children = append(children, int(Number(fields, i)))
		}
	}
	return children
}

// Leader returns the process that a thread belongs to, or 0.
func Leader(thread int) int {
	status, _ := os.ReadFile(Dir(thread) + "/status") // A thread that has ended has no process.
	return int(NumberAfter(status, "\nTgid:"))
}

// NumberAfter returns the number that follows a label on its line, or 0.
func NumberAfter(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return Number(bytes.Fields(line), 0)
}
