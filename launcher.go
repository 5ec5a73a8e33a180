package goplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin/internal/runtime/inproc"
)

// launcher starts the processes of one plugin.
type launcher struct {
	*launchConfig
	endpoint  *endpoint
	services  *serviceSet
	inProcess *inproc.Request[ServeOption]
}

func newLauncher(ctx context.Context, config *launchConfig) (*launcher, error) {
	services, err := newServiceSet(config.hostServices...)
	if err != nil {
		return nil, err
	}
	return &launcher{
		launchConfig: config, endpoint: newEndpoint(&config.commonConfig, pluginName(config.path)),
		services: services, inProcess: inproc.From[ServeOption](ctx),
	}, nil
}

// first attaches to the plugin if the options say so, and otherwise runs it.
func (l *launcher) first(ctx context.Context) (*instance, error) {
	var offered []Protocol
	for _, a := range l.accepted {
		if !slices.ContainsFunc(offered, func(p Protocol) bool { return p.Version == a.Version }) {
			offered = append(offered, a.Protocol)
		}
	}
	details, err := l.findAttachment(offered[0])
	if err != nil {
		return nil, configError(l.path, err)
	}
	return l.start(ctx, l.command, func(ctx context.Context, i *instance) *LaunchError {
		if details != nil {
			return i.attach(*details, offered)
		}
		return i.run(ctx, offered)
	})
}

// again runs another process, with the version and the services that the host's clients were made for.
func (l *launcher) again(ctx context.Context, cmd command, previous *instance) (*instance, error) {
	return l.start(ctx, cmd, func(ctx context.Context, i *instance) *LaunchError {
		for _, spec := range l.accepted {
			if spec.service != "" && previous.check(spec) == nil {
				i.needed = append(i.needed, spec)
			}
		}
		return i.run(ctx, []Protocol{previous.protocol})
	})
}

// start takes a process through every phase. locate must leave the instance with an address and a protocol.
func (l *launcher) start(ctx context.Context, cmd command, locate func(context.Context, *instance) *LaunchError) (*instance, error) {
	timeout := fmt.Errorf("gave up after %v (see goplugin.WithStartTimeout): %w", l.startTimeout, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(inproc.With[ServeOption](ctx, nil), l.startTimeout, timeout)
	defer cancel()
	name := pluginName(cmd.path)
	i := &instance{
		link: newLink(l.endpoint, side{plugin: name}), launcher: l, command: cmd, logger: l.logger.With("plugin", name),
		stopRequests: make(chan stopRequest), installed: make(chan struct{}), ended: make(chan struct{}),
	}
	i.settled, i.openBroker = make(chan struct{}), sync.OnceFunc(i.runBroker)
	failure := locate(ctx, i)
	if failure == nil {
		failure = i.greet(ctx)
	}
	if failure != nil {
		i.kill()
		i.release()
		close(i.settled)
		return nil, i.complete(failure)
	}
	if i.child == nil {
		i.spawn(i.followAttached)
	}
	go i.watch()
	if failure := i.runStartHooks(ctx); failure != nil {
		return nil, i.complete(failure)
	}
	return i, nil
}

func failed(phase Phase, err error) *LaunchError {
	return &LaunchError{Phase: phase, ExitCode: -1, Err: err}
}

func (i *instance) complete(failure *LaunchError) error {
	failure.Plugin = i.other.plugin
	if _, quoted := errors.AsType[*CrashError](failure.Err); !quoted {
		failure.Output = strings.TrimSpace(failure.Output + "\n" + i.stderr.String())
	}
	return failure
}

// interrupted words the end of a launch's context.
func interrupted(ctx context.Context, doing string) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return fmt.Errorf("%s: %w: %w", doing, ctx.Err(), cause)
	}
	return fmt.Errorf("%s: %w", doing, context.Cause(ctx))
}
