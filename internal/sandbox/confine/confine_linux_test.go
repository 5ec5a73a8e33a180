//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestMoveIntoACgroup uses a mock tree, in which only the delegated group has a cgroup.procs to write.
func TestMoveIntoACgroup(t *testing.T) {
	top := t.TempDir()
	for _, group := range []string{"", "/session", "/delegated", "/delegated/host", "/delegated/plugins"} {
		must(t, errors.Join(os.MkdirAll(top+group, 0o700), os.WriteFile(top+group+"/cgroup.controllers", nil, 0o600)))
	}
	must(t, os.WriteFile(top+"/delegated/cgroup.procs", nil, 0o600))
	for own, want := range map[string]bool{"/delegated/host": true, "/session": false, "/": false} {
		for _, parent := range []string{"/delegated", "/delegated/plugins"} {
			if err := checkMove(top+parent, "1:cpu:/other\n0::"+own+"\n"); (err == nil) != want {
				t.Errorf("a move from %s to %s gave the error %v; want it allowed: %v", own, parent, err, want)
			}
		}
	}
}

func TestBusyCgroupIsTriedAgain(t *testing.T) {
	results := []error{unix.EBUSY, unix.EBUSY, nil}
	retryWhileBusy(func() (err error) {
		err, results = results[0], results[1:]
		return err
	})
	if len(results) > 0 {
		t.Errorf("the removal stopped with %d attempts to go, want it to go on until the group is idle", len(results))
	}
}

// TestFiltersAreWhole guards the offsets of jumps, which have only eight bits.
func TestFiltersAreWhole(t *testing.T) {
	for traits := range 1 << 6 {
		on := func(bit int) bool { return traits&(1<<bit) != 0 }
		f := filter{subprocesses: on(0), internet: on(1), network: on(2)}
		f.noNamespaces, f.noSupervisor = strings.Repeat("x", traits>>3&1), strings.Repeat("x", traits>>4&1)
		f.landlock = 1 + traits>>5*landlockConnect
		code := f.compile()
		for i, instruction := range code {
			if instruction.Code&7 == unix.BPF_JMP && i+1+int(max(instruction.Jt, instruction.Jf)) >= len(code) {
				t.Fatalf("instruction %d of %+v jumps past the end", i, f)
			}
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("a rule that is too long to jump over was accepted")
		}
	}()
	is(0, make(program, 256))
}

func TestIdleBeatSlowsAsFarAsTheRoomAllows(t *testing.T) {
	for room, want := range map[int64]time.Duration{
		-1: maxPause, 32 << 20: maxPause, 240 << 20: 4 * maxPause, 8 << 30: maxIdlePause,
	} {
		beat := maxPause
		for range 10 {
			beat = nextBeat(beat, room)
		}
		if fromSlowest := nextBeat(maxIdlePause, room); beat != want || fromSlowest != want {
			t.Errorf("with room for %d bytes the beats are %v and %v, want %v", room, beat, fromSlowest, want)
		}
	}
}
