//go:build !linux

package harness

import "testing"

const needsLinux = "the interop tests look for leaks in Linux's /proc"

// Sandbox skips the test.
func Sandbox(t *testing.T) string {
	t.Helper()
	t.Skip(needsLinux)
	return ""
}

// Processes skips the test.
func Processes(t *testing.T, _ string) map[int]string {
	t.Helper()
	t.Skip(needsLinux)
	return nil
}

// AwaitEmpty skips the test.
func AwaitEmpty(t *testing.T, _ string) {
	t.Helper()
	t.Skip(needsLinux)
}

// AwaitNoFiles skips the test.
func AwaitNoFiles(t *testing.T, _ string) {
	t.Helper()
	t.Skip(needsLinux)
}
