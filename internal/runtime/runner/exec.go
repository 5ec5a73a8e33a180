package runner

import (
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/process"
)

// Exec runs the command's file as a child of the host.
type Exec struct{}

// Prepare implements [Runner].
func (Exec) Prepare(r Request) (_ Process, failure *fault.LaunchError) {
	var err error
	r.Command.Path, err = process.Resolve(r.Command.Path)
	if err != nil {
		return nil, fault.Failed(fault.PhaseExec, err)
	}
	p := &executed{releaseGuard: func() {}}
	if !r.Outlive {
		p.releaseGuard = process.WarmGuard() // The guard starts while the key is made.
	}
	p.Process, failure = prepareChild(r, func(config process.Config) (child, error) {
		defer p.releaseGuard()
		started, err := process.Start(config)
		if err != nil {
			return nil, err // A nil *Process would not be a nil child.
		}
		return started, nil
	})
	if failure != nil {
		p.releaseGuard()
		return nil, failure
	}
	return p, nil
}

// executed is a launched process that keeps the guard running until its child has started.
type executed struct {
	Process
	releaseGuard func()
}

func (p *executed) Release() {
	p.releaseGuard()
	p.Process.Release()
}
