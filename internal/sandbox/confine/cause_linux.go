//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/family"
)

// mountProc is the purpose of the step that fails where a container masks parts of /proc.
const mountProc = "mount /proc"

// namespaceError is the failure of a step that works wherever unprivileged namespaces do.
type namespaceError struct {
	purpose string
	errno   unix.Errno
}

func (e namespaceError) Error() string { return fmt.Sprintf("%s: %v", e.purpose, e.errno) }

// supervisorError says why there can be no supervisor, and what would cure that.
type supervisorError string

func (e supervisorError) Error() string { return string(e) }

const errOtherListener = supervisorError("the host's own system calls already have a supervisor, " +
	"and the kernel allows only one; under WSL2, set networkingMode=nat in .wslconfig, " +
	"and elsewhere run the host outside the sandbox that it is in")

// machine is the settings that explain a refusal.
type machine struct {
	// filtered means that the host runs under a seccomp filter.
	filtered, systemd, kubernetes bool
	// landlockAge means that the kernel is recent enough for Landlock.
	landlockAge bool
	sysctl      func(name string) string
}

func readMachine() machine {
	status, _ := os.ReadFile("/proc/self/status") // Without it, the advice is less exact.
	return machine{
		filtered:    family.NumberAfter(status, "\nSeccomp:") != 0,
		systemd:     os.Getenv("INVOCATION_ID") != "",
		kubernetes:  os.Getenv("KUBERNETES_SERVICE_HOST") != "",
		landlockAge: isLinux(5, 13),
		sysctl: func(name string) string {
			value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // The kernel may lack it.
			return strings.TrimSpace(string(value))
		},
	}
}

// isLinux reports whether the kernel is of a release, or later.
func isLinux(major, minor int) bool {
	var name unix.Utsname
	var haveMajor, haveMinor int
	_ = unix.Uname(&name) // After a failure the release counts as 0.0.
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &haveMajor, &haveMinor)
	return haveMajor > major || haveMajor == major && haveMinor >= minor
}

// choose returns the advice for the kind of system that the host runs on.
func (m machine) choose(kubernetes, systemd, docker string) string {
	switch {
	case m.kubernetes:
		return "in the container's securityContext, " + kubernetes
	case m.systemd:
		return "in the unit, " + systemd
	}
	return "with Docker, " + docker
}

// allowing returns the advice for calls that the host's own seccomp filter refuses.
func (m machine) allowing(calls, systemdGroup string) string {
	return "a seccomp filter around the host refuses " + calls + "; " + m.choose(
		"give seccompProfile a profile that allows that, as recent runtimes' RuntimeDefault does",
		"add "+systemdGroup+" to SystemCallFilter",
		"give --security-opt seccomp a profile that allows that, as recent releases' default does")
}

func (m machine) explainLandlock(errno unix.Errno) string {
	switch {
	case errno == unix.EOPNOTSUPP:
		return "Landlock is turned off; add landlock to the kernel's lsm parameter"
	case !m.landlockAge:
		return "the kernel is too old for Landlock; use Linux 5.15 or later"
	case m.filtered && errno != unix.ENOSYS:
		return m.allowing("Landlock's calls", "@sandbox")
	case m.filtered:
		return "either the kernel is built without CONFIG_SECURITY_LANDLOCK, or " + m.allowing("Landlock's calls", "@sandbox")
	}
	return "the kernel is built without CONFIG_SECURITY_LANDLOCK"
}

func (m machine) explainSeccomp(errno unix.Errno) string {
	if m.filtered && errno != unix.EINVAL {
		return m.allowing("the seccomp call", "@sandbox")
	}
	return "the kernel has no seccomp filters, which need CONFIG_SECCOMP_FILTER"
}

// explainMemory takes the failure to read the plugin's memory.
func (m machine) explainMemory(err error) supervisorError {
	cause := "the supervisor cannot read the plugin's memory (" + err.Error() + "): "
	switch scope := m.sysctl("kernel.yama.ptrace_scope"); {
	case scope == "2" || scope == "3":
		cause += "the sysctl kernel.yama.ptrace_scope is " + scope + "; set it to 1"
	case m.filtered:
		cause += m.allowing("process_vm_readv", "@ipc")
	default:
		cause += "the kernel lacks CONFIG_CROSS_MEMORY_ATTACH, or a security module forbids the host to trace its children"
	}
	return supervisorError(cause)
}

func (m machine) explainNamespaces(refusal namespaceError) string {
	return fmt.Sprintf("the attempt to %s failed (%v); %s", refusal.purpose, refusal.errno, m.cureNamespaces(refusal))
}

func (m machine) cureNamespaces(refusal namespaceError) string {
	switch {
	case refusal.errno == unix.ENOSPC:
		return "raise the sysctl user.max_user_namespaces, or its like for other namespaces"
	case refusal.purpose == mountProc:
		return "parts of /proc are masked; " + m.choose(
			"set procMount to Unmasked",
			"turn ProtectKernelTunables, ProtectKernelLogs and ProtectHostname off",
			"pass --security-opt systempaths=unconfined")
	case m.filtered:
		return "a seccomp filter around the host refuses them; " + m.choose(
			"give seccompProfile a profile that allows user namespaces and mounts",
			"turn RestrictNamespaces off, and add @mount to SystemCallFilter",
			"give --security-opt seccomp a profile that allows user namespaces and mounts")
	case m.sysctl("kernel.unprivileged_userns_clone") == "0":
		return "set the sysctl kernel.unprivileged_userns_clone to 1"
	case m.sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		return "give the host an AppArmor profile with the rule userns, " +
			"or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0"
	}
	return "the host may be in a chroot, or under a security module that forbids namespaces or mounts"
}
