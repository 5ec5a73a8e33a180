package discovery_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/goplugin/goplugin/discovery"
)

// upgraded returns the lock at path with a plugin of dir upgraded, and does not write it.
func upgraded(t *testing.T, path, dir, name string) *discovery.Lock {
	t.Helper()
	finder, _ := newFinder(dir)
	var err error
	finder.Lock, err = discovery.OpenLock(path)
	must(t, err)
	_, err = finder.Upgrade(name, "")
	must(t, err)
	return finder.Lock
}

func TestWritersOfOneLockLoseNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "goplugin.lock")
	var locks []*discovery.Lock
	want := "goplugin-lock 1\n"
	for i := range 6 {
		name := fmt.Sprint("p", i)
		locks = append(locks, upgraded(t, path, install(t, "acme-"+name), name))
		want += fmt.Sprintf("%s - %s sha256:%s\n", name, platform, sum("acme-"+name))
	}
	var writers sync.WaitGroup
	errs := make([]error, len(locks))
	for i, lock := range locks {
		writers.Go(func() { errs[i] = lock.Write(path) })
	}
	writers.Wait()
	must(t, errors.Join(errs...))
	if got := read(t, path); got != want {
		t.Errorf("the lock has:\n%s\nwant:\n%s", got, want)
	}
}

func TestWriteKeepsWhatChangedMeanwhile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "goplugin.lock")
	line := func(name, version string) string {
		return fmt.Sprintf("%s %s %s sha256:%s\n", name, version, platform, sum("acme-"+name+"_v"+version))
	}
	const header = "goplugin-lock 1\n"
	write(t, path, header+line("a", "1.0.0")+line("b", "1.0.0")+line("removed", "1.0.0"))
	dir := install(t, "acme-a_v2.0.0", "acme-b_v2.0.0")
	ofA, ofB := upgraded(t, path, dir, "a"), upgraded(t, path, dir, "b")
	write(t, path, header+line("a", "1.0.0")+"# Checked.\n"+line("b", "3.0.0"))

	must(t, ofA.Write(path))
	wantError(t, ofB.Write(path), nil, "another process has changed the lines of b")
	if got, want := read(t, path), header+line("a", "2.0.0")+"# Checked.\n"+line("b", "3.0.0"); got != want {
		t.Errorf("the lock has:\n%s\nwant:\n%s", got, want)
	}
}
