package pluginset

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/runner"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
	"github.com/goplugin/goplugin/internal/runtime/wait"
)

// member is one plugin of a set. It is launched once. From then on its supervisor
// starts and stops its processes, and asks the member for a place and for a file.
type member[T any] struct {
	set  *Set[T]
	name string
	seat seat
	// life ends when the set closes, or when end is called for a replica.
	life context.Context
	end  context.CancelFunc
	// replica is nil unless the member runs an [Instance].
	replica *replica
	// converging lets one goroutine at a time bring the process into line with what is installed.
	converging sync.Mutex

	mu sync.Mutex
	// wanted is what is installed, and is nil if nothing is. serving is the file of the latest process.
	wanted, serving *file
	// fallbacks are the files that were wanted before, latest first. They are dropped once wanted has started.
	fallbacks []*file
	// reloading is the file that a reload is starting, if there is one.
	reloading *file
	// tenure lasts until wanted changes, which calls supersede.
	tenure    context.Context
	supersede context.CancelFunc
	// launched is nil until a launch has succeeded.
	launched *launched[T]
	// attempt is the latest launch. If it failed, its error stands until retryAt, which is pause after the failure.
	attempt *attempt
	retryAt time.Time
	pause   time.Duration
}

// attempt is a launch, which any number of callers can wait for.
type attempt struct {
	done chan struct{}
	// err is valid after done.
	err error
}

func (a *attempt) underWay() bool { return !wait.Closed(a.done) }

// launched is a plugin that has been launched. It is also that plugin's [host.Manager].
type launched[T any] struct {
	member *member[T]
	client T
	plugin *goplugin.Plugin
	host   *host.Plugin
	// launch has the options of the launch, which each later start applies again.
	launch *bridge.Launch
	// vacate is set while the plugin has a place. Only its supervisor touches it.
	vacate func()
}

func newMember[T any](set *Set[T], name string) *member[T] {
	m := &member[T]{set: set, name: name}
	m.life, m.end = context.WithCancel(set.life)
	m.tenure, m.supersede = context.WithCancel(context.Background())
	return m
}

// launchKey marks the context of a plugin's launch, and so that of its first start hooks.
type launchKey struct{ seat *seat }

func (m *member[T]) current() *launched[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.launched
}

func (m *member[T]) errRemoved() error {
	return fault.New(codes.Unavailable, "plugin %s is %w any more", m.name, discovery.ErrNotFound)
}

// occupy returns the plugin once it has a process, which counts as in use until release is called.
func (m *member[T]) occupy(ctx context.Context) (_ *launched[T], release func(), err error) {
	running := m.current()
	if running == nil {
		// Keeping the place until the process is in use keeps that process from being evicted at once.
		leave, err := m.awaitLaunch(ctx)
		if err != nil {
			return nil, nil, m.explain(ctx, err)
		}
		defer leave()
		running = m.current()
	}
	_, release, err = running.host.Peer().Occupy(ctx)
	return running, release, m.explain(ctx, err)
}

// explain says what a caller was waiting for when its context ended.
func (m *member[T]) explain(ctx context.Context, err error) error {
	switch {
	case err == nil || err != ctx.Err(): //nolint:errorlint // Only the caller's own context gives its error unwrapped.
		return err
	case !m.set.room.seats(&m.seat):
		return fault.New(status.FromContextError(err).Code(),
			"plugin %s was not started, since the %d that MaxLive allows were in use: %w", m.name, m.set.config.MaxLive, err)
	}
	return fmt.Errorf("plugin %s has not started yet: %w", m.name, err)
}

// awaitLaunch launches the plugin, unless that is done or under way. On success the plugin has a place until leave is called.
func (m *member[T]) awaitLaunch(ctx context.Context) (leave func(), err error) {
	if ctx.Value(launchKey{&m.seat}) != nil {
		return nil, fmt.Errorf("plugin %s has no client until its start hooks have returned; in a hook, dispense one from the hook's peer", m.name)
	}
	err = ctx.Err()
	m.mu.Lock()
	if time.Now().Before(m.retryAt) {
		err = m.attempt.err
	}
	m.mu.Unlock()
	if err != nil {
		return nil, err // No plugin should be evicted for one that is not going to start.
	}
	leave, err = m.set.room.enter(ctx, m.life, &m.seat)
	if err != nil {
		return nil, err
	}
	a := m.beginLaunch()
	select {
	case <-a.done:
		err = a.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

func (m *member[T]) beginLaunch() *attempt {
	m.mu.Lock()
	defer m.mu.Unlock()
	if a := m.attempt; a != nil && (a.underWay() || a.err == nil || time.Now().Before(m.retryAt)) {
		return a
	}
	a, leave := &attempt{done: make(chan struct{})}, m.set.room.enterNow(&m.seat)
	if !m.set.spawn(func() { m.launch(a, leave) }) {
		leave()
		a.err = errClosed
		close(a.done)
	}
	m.attempt = a
	return a
}

func (m *member[T]) launch(a *attempt, leave func()) {
	defer leave()
	m.mu.Lock()
	wanted := m.wanted
	m.mu.Unlock()
	var running *launched[T]
	ctx := context.WithValue(m.life, launchKey{&m.seat}, true)
	err := m.choose(ctx, func(ctx context.Context, c candidate) (err error) {
		running, err = m.launchFile(ctx, c)
		if err == nil {
			m.serve(c)
		}
		return err
	})
	m.mu.Lock()
	closed := m.life.Err() != nil
	switch {
	case closed:
		a.err = fmt.Errorf("plugin %s: %w", m.name, errClosed)
	case err == nil:
		m.launched = running
	case m.wanted == wanted:
		m.pause = supervisor.NextPause(m.pause)
		a.err, m.retryAt = err, time.Now().Add(m.pause)
	default:
		a.err = err // Another file has been installed meanwhile, and need not wait for its try.
	}
	close(a.done)
	m.mu.Unlock()
	if err == nil && closed {
		_ = running.plugin.Close() // The set's Close did not see this plugin, and no caller has had it.
	} else if err == nil {
		m.convergeLater()
	}
}

func (m *member[T]) launchFile(ctx context.Context, c candidate) (_ *launched[T], err error) {
	running := &launched[T]{member: m}
	option := bridge.LaunchOption(func(l *bridge.Launch) {
		l.Host.Manager = running
		if l.FileOptions != nil {
			l.FileOptions(l)
			return
		}
		running.launch = l
		c.options.ApplyLaunch(l)
		if m.replica != nil {
			m.replica.join(l, m.penalty)
		}
	})
	running.client, running.plugin, err = m.set.config.Launch(ctx, c.path, option)
	if err != nil {
		return nil, err
	}
	if running.host != nil && running.plugin != nil {
		return running, nil
	}
	err = fmt.Errorf("plugin %s: the set's Launch function must pass on all its options, and return the plugin that it launches", m.name)
	if running.plugin != nil {
		err = errors.Join(err, running.plugin.Close())
	} else if running.host != nil {
		err = errors.Join(err, running.host.Close(runner.Close))
	}
	return nil, err
}

// Launched implements [host.Manager].
func (i *launched[T]) Launched(plugin *host.Plugin) {
	i.host = plugin
	i.member.seat.plugin.Store(plugin)
}

// Entered implements [host.Manager]. A plugin has its place from a wake to the end of the last restart's process.
func (i *launched[T]) Entered(now *host.Status) {
	room := i.member.set.room
	switch needsPlace := now.State != supervisor.Idle && now.State != supervisor.Closed; {
	case needsPlace && i.vacate == nil:
		i.vacate = room.enterNow(&i.member.seat)
	case !needsPlace && i.vacate != nil:
		i.vacate()
		i.vacate = nil
	}
	room.notify()
}

// Reserve implements [host.Manager].
func (i *launched[T]) Reserve(ctx context.Context) (release func(), err error) {
	m := i.member
	m.mu.Lock()
	removed := m.wanted == nil
	m.mu.Unlock()
	if removed {
		return nil, m.errRemoved()
	}
	release, err = m.set.room.enter(ctx, m.life, &m.seat)
	if err != nil && !m.set.room.seats(&m.seat) {
		return nil, m.explain(ctx, err)
	}
	return release, err
}

// Detention implements [host.Manager]. A call that the plugin may be waiting for is never detained.
func (i *launched[T]) Detention(ctx context.Context) <-chan struct{} {
	over := i.member.seat.detention.Load()
	if over == nil || mustNotWait(ctx) {
		return nil
	}
	return *over
}

// Choose implements [host.Manager].
func (i *launched[T]) Choose(ctx context.Context, start func(context.Context, host.Program) error) error {
	return i.member.choose(ctx, i.starter(start))
}

// starter returns a function that starts a file through start, with the file's own options.
func (i *launched[T]) starter(start func(context.Context, host.Program) error) startFunc {
	return func(ctx context.Context, c candidate) error {
		launch := i.launch.ForFile(c.path, c.options.ApplyLaunch)
		config, err := launch.Config()
		if err != nil {
			failure := fault.Failed(fault.PhaseConfigure, err)
			failure.Plugin = launch.PluginName()
			return failure
		}
		return start(ctx, host.Program{Path: c.path, Config: &config, Serving: func() { i.member.serve(c) }})
	}
}

// convergeLater runs [member.converge] in the background, and returns the way to its result.
func (m *member[T]) convergeLater() <-chan error {
	result := make(chan error, 1)
	if m.current() == nil || !m.set.spawn(func() { result <- m.converge() }) {
		result <- nil // A launch converges when it has finished.
	}
	return result
}

// converge brings the process into line with what is installed. A plugin without a process needs nothing: its next start chooses a file.
func (m *member[T]) converge() error {
	m.converging.Lock()
	defer m.converging.Unlock()
	m.mu.Lock()
	ctx, cancel := within(m.life, m.tenure)
	defer cancel()
	wanted, serving, running := m.wanted, m.serving, m.launched
	plugin := running.host
	var failure error
	var due, excessive bool
	if wanted != nil {
		failure, due = wanted.err, !time.Now().Before(wanted.retryAt)
		excessive = serving.stamp.exceeds(wanted.stamp)
	}
	m.mu.Unlock()
	if excessive {
		plugin.Supervisor().EndReplaced()
	}
	defer m.endRevoked(ctx, plugin)
	switch {
	case wanted == nil:
		if count, _ := plugin.Processes(); count > 0 {
			m.set.logger.Info("the plugin is no longer installed, so it stops within its grace period", "plugin", m.name)
		}
		plugin.Supervisor().Withdraw()
		return nil
	case failure == nil:
		plugin.Supervisor().Forgive()
	case !due:
		return failure
	}
	if wanted == serving || plugin.State() != supervisor.Ready {
		return failure
	}
	m.noteReload(wanted)
	defer m.noteReload(nil)
	err := m.try(ctx, wanted, running.starter(plugin.Reload))
	if ctx.Err() != nil {
		return nil // The set has closed, or a later change has taken this one's place.
	}
	return err
}

func (m *member[T]) noteReload(f *file) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reloading = f
}

// endRevoked ends a process that has a revoked grant, although no other has taken its place.
func (m *member[T]) endRevoked(tenure context.Context, plugin *host.Plugin) {
	if tenure.Err() != nil {
		return // The later change converges too.
	}
	m.mu.Lock()
	revoked := m.serving.revoked
	m.mu.Unlock()
	if revoked && plugin.State() == supervisor.Ready {
		plugin.Supervisor().Withdraw()
	}
}
