//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMissingGuaranteesAreNamed(t *testing.T) {
	dir := t.TempDir()
	everything := Policy{Network: true, Subprocesses: true, Memory: minMemory, Read: []string{"/"}, Write: []string{dir}}
	for _, c := range []struct {
		system system
		policy Policy
		want   string
	}{
		{system{landlock: 1}, everything, ""},
		{system{landlock: 1, noNamespaces: "X"}, everything, ""},
		{system{noLandlock: "X"}, Policy{}, "files, subprocesses (X)"},
		{system{noLandlock: "X", noNamespaces: "Y"}, everything, "files, other processes (X)"},
		{system{noSeccomp: "X", noSupervisor: "Y"}, Policy{}, "network, Unix sockets, other processes, subprocesses (X)"},
		{system{noSupervisor: "X"}, everything, "Unix sockets (X)"},
		{system{noSupervisor: "X", noNamespaces: "Y"}, Policy{}, "files, network, Unix sockets, other processes (X)"},
		{system{noChildren: "X", noNamespaces: "Y"}, everything, "other processes, memory (X)"},
		{system{noChildren: "X", noNamespaces: "Y"}, Policy{}, ""},
	} {
		v, err := newView(c.policy)
		must(t, err)
		err = c.system.missing(c.policy, v).err()
		want := "cannot enforce: " + c.want + "; set BestEffort"
		if c.want == "" && err != nil || c.want != "" && (!errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want)) {
			t.Errorf("%+v gave the error %v, want it to name %q", c.system, err, c.want)
		}
	}
}

func TestEachCauseHasItsCure(t *testing.T) {
	on := func(m machine, name, value string) machine {
		m.sysctl = func(asked string) string { return map[string]string{name: value}[asked] }
		return m
	}
	plain := on(machine{landlockAge: true}, "", "")
	docker, pod, unit := plain, plain, plain
	docker.filtered, pod.kubernetes, unit.filtered, unit.systemd = true, true, true, true
	refused, masked := namespaceError{"create them", unix.EPERM}, namespaceError{mountProc, unix.EPERM}
	for want, got := range map[string]string{
		"--security-opt seccomp":    docker.explainNamespaces(refused),
		"systempaths=unconfined":    docker.explainNamespaces(masked),
		"procMount":                 pod.explainNamespaces(masked),
		"RestrictNamespaces":        unit.explainNamespaces(refused),
		"ProtectKernelTunables":     unit.explainNamespaces(masked),
		"AppArmor profile":          on(plain, "kernel.apparmor_restrict_unprivileged_userns", "1").explainNamespaces(refused),
		"userns_clone to 1":         on(plain, "kernel.unprivileged_userns_clone", "0").explainNamespaces(refused),
		"user.max_user_namespaces":  plain.explainNamespaces(namespaceError{"create them", unix.ENOSPC}),
		"lsm parameter":             docker.explainLandlock(unix.EOPNOTSUPP),
		"@sandbox":                  unit.explainLandlock(unix.EPERM),
		"CONFIG_SECURITY_LANDLOCK":  plain.explainLandlock(unix.ENOSYS),
		"Linux 5.15":                machine{}.explainLandlock(unix.ENOSYS),
		"CONFIG_SECCOMP_FILTER":     plain.explainSeccomp(unix.EINVAL),
		"ptrace_scope is 3; set it": on(docker, "kernel.yama.ptrace_scope", "3").explainMemory(unix.EPERM).Error(),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the advice is %q, want it to mention %q", got, want)
		}
	}
}
