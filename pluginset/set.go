// Package pluginset looks after the plugins that a [discovery.Finder] finds. It starts each at its first use,
// restarts it, stops it while it is idle, and follows its upgrades, all behind a client that stays valid.
package pluginset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// Config describes a set of plugins whose clients have the type T. Finder and Launch are required.
type Config[T any] struct {
	// Finder says where the plugins are. Its logger also gets the set's own warnings.
	Finder discovery.Finder
	// LockFile is the path of a lock that is read again at each refresh, in place of Finder.Lock, which never is.
	// Only the plugins that it pins are in the set, beside overrides. Until the file first exists, it pins none.
	LockFile string
	// Launch is a generated Launch function, or that of a [goplugin.Adapters]. A package whose manifest
	// names none of its services is not in the set. To learn those, the set calls Launch once with an
	// option that makes it fail.
	Launch func(ctx context.Context, path string, opts ...goplugin.LaunchOption) (T, *goplugin.Plugin, error)
	// Options is called with a plugin's name, as [Set.Names] has it, before each new file of that
	// plugin starts. Several calls may run at once. What it returns applies to that file's processes,
	// and wins over the set's defaults: [goplugin.WithName], [goplugin.WithRestart], the idle timeout,
	// and the sandbox of [discovery.Plugin.Confine].
	//
	// A client outlasts its plugin's files, so the options that belong to the client stay as they were
	// for the first file: middleware, sentinels, event and error handlers, the host's info and features,
	// the choice of lanes, and the limits on calls, messages and memory.
	Options func(name string) []goplugin.LaunchOption
	// IdleTimeout, unless it is 0, is each plugin's [goplugin.WithIdleTimeout].
	IdleTimeout time.Duration
	// MaxLive, unless it is 0, is how many plugins may run at once. To start another, the set stops
	// the plugin that was least recently used. If all are in use, the call waits, within its context.
	// Plugins whose calls overlap take turns: the new calls of one wait while it is stopped and started
	// again. A plugin with an open stream or handle keeps its place, as does a plugin that hangs
	// while it starts. A handle that is not opened keeps it for half a second after the last call.
	// Calling one plugin from the send function of another's stream takes two places.
	//
	// A call that a running plugin is waiting for starts its plugin at once, and the set shrinks again
	// afterwards.
	MaxLive int
	// Watch refreshes the set whenever the directories, the lock file or an override change. See [Set.Refresh].
	Watch bool
}

func (c Config[T]) validate() error {
	switch {
	case c.Launch == nil:
		return errors.New("there is no Launch function; set it to a generated one")
	case !slices.ContainsFunc(c.Finder.Dirs, func(dir string) bool { return dir != "" }) && len(c.Finder.Overrides) == 0:
		return errors.New("there is no directory to search; set Finder.Dirs")
	case c.LockFile != "" && c.Finder.Lock != nil:
		return errors.New("both LockFile and Finder.Lock are set; keep one")
	case c.IdleTimeout < 0:
		return fmt.Errorf("IdleTimeout is %v; want a positive duration, or 0 for none", c.IdleTimeout)
	case c.MaxLive < 0:
		return fmt.Errorf("MaxLive is %d; want at least 1, or 0 for no limit", c.MaxLive)
	}
	return nil
}

// services learns what the set's client can call, from a launch that fails before it starts anything.
func (c Config[T]) services(ctx context.Context) (services []string) {
	var launch *bridge.Launch
	_, _, _ = c.Launch(context.WithoutCancel(ctx), "unused", bridge.LaunchOption(func(l *bridge.Launch) {
		launch = l
		l.Invalid("this launch only shows its options to a set")
	}))
	if launch == nil {
		return nil
	}
	for _, accepted := range launch.Host.Accepted {
		if accepted.Service != "" {
			services = append(services, accepted.Service)
		}
	}
	return services
}

// Set is the installed plugins of one kind. It is safe for concurrent use.
type Set[T any] struct {
	config Config[T]
	logger *slog.Logger
	room   *room
	// life ends when the set closes.
	life  context.Context
	close func() error

	// refreshing holds a value during a refresh, and guards source.
	refreshing chan struct{}
	source     *source
	roster     atomic.Pointer[roster[T]]

	// mu orders the start of a task against Close, and guards the fields below.
	mu    sync.Mutex
	tasks sync.WaitGroup
	// instances has those that have been started and not stopped, by name.
	instances map[string]*instance[T]
	// replicas has the members that run instances, also while they start or finish, oldest first.
	replicas []*member[T]
	// changing has a channel for each instance that is being started or stopped, which is closed after that.
	changing map[string]chan struct{}
}

var errClosed = fmt.Errorf("the set of plugins was %w", goplugin.ErrClosed)

// Open finds the plugins, and starts none of them. The set lasts until [Set.Close], whatever becomes of ctx.
func Open[T any](ctx context.Context, config Config[T]) (_ *Set[T], err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("open a set of plugins: %w", err)
		}
	}()
	if err := cmp.Or(config.validate(), ctx.Err()); err != nil {
		return nil, err
	}
	s := &Set[T]{
		config: config, logger: cmp.Or(config.Finder.Logger, slog.Default()),
		room: newRoom(config.MaxLive), refreshing: make(chan struct{}, 1),
		instances: map[string]*instance[T]{}, changing: map[string]chan struct{}{},
	}
	s.source, err = newSource(config.Finder, config.LockFile, s.logger)
	if err != nil {
		return nil, err
	}
	s.source.services = sync.OnceValue(func() []string { return config.services(ctx) })
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	s.life = life
	s.close = sync.OnceValue(func() error { return s.shut(end) })
	s.roster.Store(new(roster[T]))
	if err := s.begin(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Set[T]) begin(ctx context.Context) error {
	if s.config.MaxLive > 0 {
		s.spawn(func() { s.room.keepWithinLimit(s.life) })
	}
	if !s.config.Watch {
		return s.Refresh(ctx)
	}
	w, err := newWatcher(s.source, s.logger)
	if err != nil {
		return fmt.Errorf("watch for changes: %w; without Watch, call Refresh instead", err)
	}
	s.spawn(func() { w.listen(s.life) })
	w.cover()
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	s.spawn(func() { w.follow(s.life, s.refreshUnasked) })
	return nil
}

// Names returns the name of each plugin, sorted. That of a plugin in a mirror is its address.
func (s *Set[T]) Names() []string { return slices.Clone(s.roster.Load().names) }

// Get starts a plugin, unless it is running, and returns its client. A plugin in a mirror also answers to the end of its address.
//
// The client is valid until the set closes, across idle stops, crashes and upgrades. While its plugin is not
// installed, its calls fail with [discovery.ErrNotFound]. ctx bounds only the wait: a start that others wait for goes on.
// After a start that failed, Get returns the same error for a time, which doubles from 100 ms to 10 s.
// The name of an [Instance] gives that instance's client, and comes before a plugin's name.
// A start hook cannot get its own plugin, and uses the peer that it is given.
func (s *Set[T]) Get(ctx context.Context, name string) (client T, _ error) {
	if in := s.instance(name); in != nil {
		return in.client, nil
	}
	running, release, err := s.occupy(ctx, name)
	if err != nil {
		return client, err
	}
	release()
	return running.client, nil
}

// Peer is [Set.Get], but returns what handles, capabilities and the plugin's other services need.
func (s *Set[T]) Peer(ctx context.Context, name string) (goplugin.Peer, error) {
	if in := s.instance(name); in != nil {
		return in.peer, nil
	}
	running, release, err := s.occupy(ctx, name)
	if err != nil {
		return nil, err
	}
	release()
	return running.plugin, nil
}

// occupy returns a plugin that has a process, and that counts as in use until release is called.
func (s *Set[T]) occupy(ctx context.Context, name string) (_ *launched[T], release func(), _ error) {
	if s.life.Err() != nil {
		return nil, nil, fmt.Errorf("plugin %s: %w", plaintext.Line(name), errClosed)
	}
	m, err := s.roster.Load().find(name)
	if err != nil {
		return nil, nil, err
	}
	return m.occupy(ctx)
}

// Close stops the plugins side by side, each as [goplugin.Plugin.Close] does, and
// returns their errors. Later calls fail with [goplugin.ErrClosed]. It may be called again.
func (s *Set[T]) Close() error { return s.close() }

func (s *Set[T]) shut(end context.CancelFunc) error {
	s.mu.Lock()
	end()
	s.mu.Unlock()
	members := s.roster.Load().members
	var all []*member[T]
	for _, key := range slices.Sorted(maps.Keys(members)) {
		all = append(all, members[key])
	}
	err := closeAll(append(all, s.allReplicas()...))
	s.tasks.Wait()
	for _, in := range s.takeInstances() {
		in.endHandles()
	}
	return err
}

// closeAll closes members side by side.
func closeAll[T any](members []*member[T]) error {
	errs := make([]error, len(members))
	var closing sync.WaitGroup
	for i, m := range members {
		if running := m.current(); running != nil {
			closing.Go(func() { errs[i] = running.plugin.Close() })
		}
	}
	closing.Wait()
	return errors.Join(errs...)
}

// spawn runs a task that Close waits for. It reports false if the set has closed.
func (s *Set[T]) spawn(task func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.tasks.Go(task)
	return true
}
