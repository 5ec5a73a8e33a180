//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"strings"
	"testing"
)

func TestOldKernelsNameTheMissingGuarantees(t *testing.T) {
	const (
		noLandlock = " (the kernel has no Landlock, which needs Linux 5.13 and landlock in its lsm parameter)"
		noSeccomp  = " (the kernel has no seccomp filters)"
		noScopes   = "abstract sockets (with Network, closing them needs the Landlock of Linux 6.12)"
		// These are the versions of Landlock in each release of Linux.
		linux5v13, linux6v10, linux6v12 = 1, 5, 6
	)
	for _, c := range []struct {
		name   string
		system system
		policy Policy
		want   []string
	}{
		{"the first Landlock", system{landlock: linux5v13, seccomp: true}, Policy{Connect: []string{"example.com:443"}, Memory: minMemory}, nil},
		{"Network before 6.12", system{landlock: linux6v10, seccomp: true}, Policy{Network: true}, []string{noScopes}},
		{"Network on 6.12", system{landlock: linux6v12, seccomp: true}, Policy{Network: true}, nil},
		{"no Landlock", system{seccomp: true}, Policy{}, []string{"files, subprocesses" + noLandlock}},
		{"no Landlock, with Subprocesses", system{seccomp: true}, Policy{Subprocesses: true}, []string{"files" + noLandlock}},
		{"no Landlock, with Network", system{seccomp: true}, Policy{Network: true}, []string{"files, subprocesses" + noLandlock, noScopes}},
		{"no seccomp", system{landlock: linux6v12}, Policy{}, []string{"network, other processes, subprocesses" + noSeccomp}},
		{"no seccomp, with both granted", system{landlock: linux6v12}, Policy{Network: true, Subprocesses: true}, []string{"other processes" + noSeccomp}},
		{"neither", system{}, Policy{}, []string{"files, subprocesses" + noLandlock, "network, other processes, subprocesses" + noSeccomp}},
	} {
		t.Run(c.name, func(t *testing.T) {
			missing := c.system.missing(c.policy)
			var warnings int
			warn := func(string, ...any) { warnings++ }
			err := missing.accept(c.policy, warn)
			want := "cannot enforce: " + strings.Join(c.want, "; ") + "; set BestEffort"
			if c.want == nil && err != nil {
				t.Errorf("the error is %v, want none", err)
			} else if c.want != nil && (!errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want)) {
				t.Errorf("the error is %v, want ErrUnsupported with %q", err, want)
			}

			c.policy.BestEffort = true
			if err := missing.accept(c.policy, warn); err != nil || warnings != len(c.want) {
				t.Errorf("BestEffort gave %d warnings and the error %v, want %d and no error", warnings, err, len(c.want))
			}
		})
	}
}
