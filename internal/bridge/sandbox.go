package bridge

import (
	"errors"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/runner"
)

func (l *Launch) isConfined() bool { return l.Sandbox != nil || l.Command.Package.Sandbox != nil }

// checkConfinable refuses the options that cannot go with a sandbox.
func (l *Launch) checkConfinable() error {
	var errs []error
	refuseIf := func(given bool, reason string) {
		if given {
			errs = append(errs, errors.New(reason))
		}
	}
	refuseIf(l.AttachDetails != nil,
		"a sandbox cannot confine a plugin that is already running; remove WithAttach, or the sandbox")
	refuseIf(l.Outlive, "a sandbox ends with its host, which enforces its network and memory limits; "+
		"remove WithOutliveHost, or the sandbox")
	refuseIf(l.Host.SocketGroup != "", "a plugin in a sandbox runs as its host's user, and shares its sockets "+
		"with nobody; remove WithSocketGroup, or the sandbox")
	refuseIf(l.InProcess != nil,
		"a sandbox cannot confine a plugin that runs in the test's own process; use goplugintest.Subprocess")
	return errors.Join(errs...)
}

// asPackaged runs a file in the host's sandbox, or else in its package's, if it has one. A reload
// can change the package.
type asPackaged struct{ launch *Launch }

func (a asPackaged) Prepare(r runner.Request) (runner.Process, *fault.LaunchError) {
	if a.launch.Sandbox != nil {
		// A manifest must not add to the host's policy, even a variable, since nobody may have approved it.
		r.Command.Package = runner.Package{}
		return a.launch.Sandbox.Prepare(r)
	}
	if r.Command.Package.Sandbox == nil {
		return runner.Exec{}.Prepare(r)
	}
	confined, err := r.Command.Package.Sandbox(r.Command.Path, a.launch.BestEffort)
	if err := errors.Join(err, a.launch.checkConfinable()); err != nil {
		return nil, fault.Failed(fault.PhaseConfigure, err)
	}
	return confined.Prepare(r)
}
