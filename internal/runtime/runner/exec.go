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
	return prepareChild(r, func(config process.Config) (child, error) {
		started, err := process.Start(config)
		if err != nil {
			return nil, err // A nil *Process would not be a nil child.
		}
		return started, nil
	})
}
