package runner

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/dialect"
	"github.com/goplugin/goplugin/internal/runtime/fault"
)

// AttachFromEnv uses the running process that the host's environment names, and otherwise another
// runner.
type AttachFromEnv struct {
	Otherwise Runner
	// Confined means that the other runner is a sandbox, which a running process would escape.
	Confined bool
}

// claims has the address of each running plugin that this program has found in its environment, and
// is using. A plugin serves only the host that greeted it last, so two launches cannot share one.
var claims sync.Map

// Prepare implements [Runner].
func (a AttachFromEnv) Prepare(r Request) (Process, *fault.LaunchError) {
	file := NameOf(r.Command.Path)
	variable := r.dialect().AttachVariable(dialect.Program{Name: file})
	value := os.Getenv(variable)
	if value == "" {
		return a.Otherwise.Prepare(r)
	}
	names := slices.Compact([]string{r.Name, file})
	details, err := findRunning(r, value, names)
	switch {
	case errors.Is(err, attach.ErrNotListed):
		r.Output.Log(slog.LevelInfo, "starting the plugin, since "+variable+" lists none of its names",
			"names", names, "reason", err.Error())
		return a.Otherwise.Prepare(r)
	case err != nil:
		return nil, fault.Failed(fault.PhaseConfigure, fmt.Errorf("%s: %w", variable, err))
	case a.Confined:
		return nil, fault.Failed(fault.PhaseConfigure, fmt.Errorf(
			"a sandbox cannot confine a plugin that is already running; unset %s, or remove the sandbox", variable))
	}
	// Terraform and Pulumi do connect several times to one provider that is being debugged.
	exclusive := !r.dialect().Traits().ForeignAttach
	if exclusive {
		_, taken := claims.LoadOrStore(details.Address, true)
		if taken {
			r.Output.Log(slog.LevelInfo, "starting the plugin, since another launch has the one that "+variable+" names")
			return a.Otherwise.Prepare(r)
		}
	}
	r.Output.Log(slog.LevelWarn, "attaching to a running plugin, as "+variable+" asks", "pid", details.PID)
	p, failure := prepareAttached(r, details)
	if failure != nil {
		claims.Delete(details.Address)
		return nil, failure
	}
	p.claimed = exclusive
	return p, nil
}

// findRunning returns the entry for the first of the names that has one, or else the last error.
func findRunning(r Request, value string, names []string) (details attach.Details, err error) {
	for _, name := range names {
		details, err = r.dialect().FindRunning(value, name, r.Offered[0])
		if err == nil {
			break
		}
	}
	return details, err
}
