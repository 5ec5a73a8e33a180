// Package sandbox runs a plugin with only the files, network and memory that its host grants.
//
// It confines any executable, unchanged, with no daemon and no privilege. It needs Linux 5.15 or
// later on amd64 or arm64, with Landlock and seccomp, and works within a container. Elsewhere a
// launch fails, and names the guarantee that is missing, unless [Policy.BestEffort] is set.
//
// To build a sandbox, the host starts its own executable again. This package takes that process
// over while it initialises, so neither main nor the initialiser of any package that imports os runs there.
package sandbox

import (
	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/sandbox/confine"
)

// Policy says what a plugin may use.
//
// The zero Policy lets a plugin run and talk to its host. With no grant, a plugin can read:
//
//   - its own program, and a script's interpreter. The interpreter must be on the host's PATH, among
//     the system's tools, in a grant, or the Python of a granted virtual environment. Unless it is
//     in a grant, an interpreter in PREFIX/bin brings the libraries, trust roots and time zones of PREFIX;
//   - /usr/lib, /lib, /usr/local/lib, their 64 forms, /usr/share/nodejs, /usr/share/javascript, the
//     loader's cache, /etc/alternatives and the system's crypto-policies;
//   - the system's trust roots and time zones, and what the host's variables for trust roots and
//     for OpenSSL name, such as SSL_CERT_FILE and OPENSSL_CONF;
//   - mime.types, os-release, protocols and services in /etc, and /sys/devices/system/cpu;
//   - /dev/null, /dev/zero, /dev/random and /dev/urandom;
//   - in /proc, its own processes, cpuinfo, loadavg, meminfo, stat, uptime and version.
//
// The plugin can write a private directory, which TMPDIR names whatever [goplugin.WithEnv] says,
// and which is also its /dev/shm. It cannot open any other file, or reach any other process.
// The plugin of a host that is root has no capabilities, so ordinary permissions apply to a grant.
type Policy struct {
	// Read lists the files and directories that the plugin may read, and Write those that it
	// may also change. Each must exist, and has the same path for the plugin as for the host.
	// A relative path starts at the host's working directory.
	//
	// A link within a grant gives no access to its target. A granted path that is itself a link is
	// followed, unless the link lies in a Write directory: the plugin could have put it there, so
	// the launch fails.
	//
	// A Read path within a Write directory needs user namespaces. The directories that lead to it
	// are then mount points, which the plugin cannot rename.
	//
	// The plugin can connect to its own Unix sockets, and to a socket that Write itself names.
	Read, Write []string
	// Connect lists where the plugin may connect over TCP, as in "api.example.com:443",
	// "*.example.org:443" or "127.0.0.1:5432". A name that resolves to a private
	// or loopback address is refused unless that address is listed too.
	// The documentation ranges, such as 203.0.113.0/24, count as public, and "localhost" stands
	// for 127.0.0.1 and ::1.
	//
	// A name opens the addresses that the host's own resolver gives when the plugin looks the name
	// up. The sandbox supplies /etc/resolv.conf and /etc/hosts for that, even when /etc is granted.
	// Connections go through no proxy.
	Connect []string
	// Network opens the host's whole network, loopback included. Connect then has no effect.
	Network bool
	// Subprocesses lets the plugin start programs, which are confined alike. It also grants the
	// system's tools: /usr/bin, /bin, /usr/local/bin and /usr/libexec, and git's templates.
	Subprocesses bool
	// Memory, in bytes, ends a plugin that outgrows it, with a [goplugin.CrashError] that says so.
	// With Cgroup it is a hard limit. Otherwise it guards against bugs, and not against malice.
	// The host then adds up the processes' anonymous, shared and swapped memory at short intervals,
	// together with their temporary files if those are on a tmpfs.
	Memory int64
	// Cgroup is a cgroup v2 directory that is delegated to the host's user, and has no process of
	// its own. Each process of the plugin gets a group below it, which holds the limits.
	Cgroup string
	// CPU limits the plugin to the time of so many cores, such as 0.5. It needs Cgroup.
	CPU float64
	// Threads limits the plugin's processes and threads, counted together. It needs Cgroup.
	Threads int
	// BestEffort runs the plugin with what the system can enforce, which may be
	// nothing, and logs each missing guarantee where the launch would have failed.
	// A missing path or a malformed address still fails the launch.
	BestEffort bool
}

// With confines every process of a plugin, those of restarts and reloads too. If a launch is
// given several policies, the last applies. On a system that cannot enforce the policy,
// the launch's error names the missing guarantees, and is [errors.ErrUnsupported].
//
// It cannot be combined with attaching, [goplugin.WithOutliveHost] or [goplugin.WithSocketGroup].
// [goplugin.WithCommand] may change anything but SysProcAttr, and a wrapper runs inside the sandbox.
func With(policy Policy) goplugin.LaunchOption {
	p := confine.Policy(policy).Absolute()
	confined := runner.Confined{
		Check: p.Validate,
		Start: func(config process.Config, hostAddress string) (runner.ConfinedChild, error) {
			return confine.Start(p, config, hostAddress)
		},
	}
	return bridge.LaunchOption(func(l *bridge.Launch) { l.Sandbox = confined })
}

// Check returns nil if the policy is valid and this system can enforce all of it, whatever BestEffort
// says. An error that is [errors.ErrUnsupported] names each guarantee that is missing, and why.
func Check(policy Policy) error {
	p := confine.Policy(policy).Absolute()
	if err := p.Validate(); err != nil {
		return err
	}
	return confine.Check(p)
}
