//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/goplugin/goplugin/internal/runtime/wait"
	"github.com/goplugin/goplugin/internal/sandbox/family"
	"github.com/goplugin/goplugin/sandbox"
)

// TestNoHandlerCanRunBeforeExec watches the plugin's process while it waits for a busy file. A
// handler of Go's would run there in the trampoline's memory, with no runtime.
func TestNoHandlerCanRunBeforeExec(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	option, path := confined(t, sandbox.Policy{}), copyOfSelf(t, shortDir(t))
	busy, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer func() { must(t, busy.Close()) }()
	launched := wait.Go(func() { _, _ = tryLaunch(t, path, option) }) // It fails, on a kernel that minds.
	unblocked := regexp.MustCompile(`(?s)^Name:\texe\n.*\nSigBlk:\t0+\n.*\nSigCgt:\t(\w+)`)
	for !wait.Closed(launched) {
		for _, pid := range descendants(os.Getpid(), 3) {
			status, _ := os.ReadFile(family.Dir(pid) + "/status") // The process may have ended.
			if match := unblocked.FindSubmatch(status); match != nil {
				<-launched
				if caught, err := strconv.ParseUint(string(match[1]), 16, 64); err != nil || caught != 0 {
					t.Errorf("the process has handlers for the signals %s, want none", match[1])
				}
				return
			}
		}
	}
	t.Log("the process was not seen before its exec")
}

// descendants returns those of one generation.
func descendants(pid, generation int) (found []int) {
	if generation == 0 {
		return []int{pid}
	}
	for _, child := range family.Children(pid) {
		found = append(found, descendants(child, generation-1)...)
	}
	return found
}
