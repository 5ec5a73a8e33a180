package pluginset

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
)

// maxFallbacks bounds the earlier files that a plugin remembers while no later file has been tried.
const maxFallbacks = 3

// An installed file that did not start is tried again after pauses that double between these
// bounds. Few failures are sure to last, and no event tells when the others have passed.
const (
	// minSystemRetry follows a refusal by the system, as of a busy file or in a shortage of descriptors.
	minSystemRetry = 100 * time.Millisecond
	// minRetry follows any other failure, which may have run the plugin.
	minRetry = 2 * time.Second
	maxRetry = time.Minute
)

// file is one state of a plugin's installed files, and of its entry in the lock. Its member's mutex guards its fields.
type file struct {
	stamp stamp
	// finder is set until found is. Finding a pinned file reads all of it, so that waits until the file is needed.
	finder *discovery.Finder
	found  discovery.Plugin
	// err is why the latest try to start the file failed.
	err error
	// retryAt is when the file is due for another try, which is pause after the latest failure.
	retryAt time.Time
	pause   time.Duration
	// options is set once the file has started. Every later process of the file gets the same.
	options goplugin.LaunchOption
	// locked means that a lock pins the file.
	locked bool
	// revoked means that the file was approved for more than it is now, and must not start again.
	revoked bool
}

// candidate is a file that is about to be started.
type candidate struct {
	file    *file
	path    string
	options goplugin.LaunchOption
}

// startFunc starts a process that runs a file.
type startFunc func(context.Context, candidate) error

// update records what is installed, and reports whether a process may have to follow. With retry, a file that failed gets another try.
func (m *member[T]) update(installed stamp, finder *discovery.Finder, retry bool) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.wanted
	if old != nil && old.stamp.same(installed) {
		if old.finder != nil {
			old.finder = finder // This frees the older snapshot.
		}
		changed = old.err != nil && (retry || !old.stamp.packageTime.Equal(installed.packageTime))
		if changed {
			old.err, m.retryAt = nil, time.Time{}
		}
		old.stamp.packageTime = installed.packageTime
		return changed || old != m.serving && old.err == nil
	}
	if old != nil && (old.err == nil || old == m.serving) {
		m.mu.Unlock()
		_, err := m.find(old) // Only the finder of its own time knows the pin that it had.
		m.mu.Lock()
		if err == nil && !slices.Contains(m.fallbacks, old) {
			m.fallbacks = slices.Insert(m.fallbacks, 0, old)
		}
	}
	m.revoke(installed)
	if len(m.fallbacks) > maxFallbacks { // The last is the oldest, and the only one that may have proved itself.
		m.fallbacks = slices.Delete(m.fallbacks, maxFallbacks-1, len(m.fallbacks)-1)
	}
	m.want(&file{stamp: installed, finder: finder, locked: finder.Lock != nil})
	if i := slices.IndexFunc(m.fallbacks, func(f *file) bool { return f.stamp.same(installed) }); i >= 0 {
		m.wanted, m.fallbacks = m.fallbacks[i], m.fallbacks[i+1:]
		m.wanted.err, m.wanted.retryAt = nil, time.Time{}
	}
	return true
}

// revoke gives up each file that has more than is installed, if a version has lost a grant. A version
// that merely needs less leaves the one before it, with that one's own approval, until it has started.
// The caller holds the mutex.
func (m *member[T]) revoke(installed stamp) {
	excessive := slices.DeleteFunc(append([]*file{m.wanted, m.serving}, m.fallbacks...), func(f *file) bool {
		return f == nil || f.revoked || !f.stamp.exceeds(installed)
	})
	if !slices.ContainsFunc(excessive, func(f *file) bool { return f.stamp.version == installed.version }) {
		return
	}
	for _, f := range excessive {
		f.revoked = true
	}
	m.fallbacks = slices.DeleteFunc(m.fallbacks, func(f *file) bool { return f.revoked })
}

// remove reports whether the plugin was installed until now.
func (m *member[T]) remove() (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed = m.wanted != nil
	m.fallbacks = nil
	m.want(nil)
	return changed
}

// want gives up on whatever was wanted before. The caller holds the mutex.
func (m *member[T]) want(f *file) {
	m.wanted, m.retryAt, m.pause = f, time.Time{}, 0
	m.supersede()
	m.tenure, m.supersede = context.WithCancel(context.Background())
}

// choices returns the files that a start may run, best first. The caller holds the mutex.
func (m *member[T]) choices() []*file {
	if m.wanted == nil {
		return nil
	}
	fallbacks := slices.DeleteFunc(slices.Clone(m.fallbacks), func(f *file) bool {
		// The wanted file has taken such a file's place. Under a lock, only the pin may have changed.
		return f.stamp.path == m.wanted.stamp.path && (!f.locked || f.found.Override)
	})
	if m.wanted.err != nil || m.wanted == m.reloading { // No call should wait for a file that a reload is still trying.
		return append(fallbacks, m.wanted)
	}
	return slices.Insert(fallbacks, 0, m.wanted)
}

// choose calls start with each file that may run, until one starts. If none does, the error is that of the installed one.
// A file that has not proved itself may hang, so the choice begins again as soon as something else is installed.
func (m *member[T]) choose(ctx context.Context, start startFunc) error {
	for {
		if err := m.chooseOnce(ctx, start); !errors.Is(err, errSuperseded) {
			return err
		}
	}
}

var errSuperseded = errors.New("another file has been installed")

func (m *member[T]) chooseOnce(ctx context.Context, start startFunc) (failure error) {
	if err := m.restamp(ctx); err != nil {
		return err
	}
	m.mu.Lock()
	wanted, proven, choices, tenure := m.wanted, m.serving, m.choices(), m.tenure
	m.mu.Unlock()
	if wanted == nil {
		return m.errRemoved()
	}
	trial, cancel := within(ctx, tenure)
	defer cancel()
	for _, f := range choices {
		bound := trial
		if f == proven {
			bound = ctx
		}
		switch err := m.try(bound, f, start); {
		case err == nil || ctx.Err() != nil:
			return err
		case tenure.Err() != nil:
			return errSuperseded
		case f == wanted:
			failure = err
		}
	}
	return failure
}

// restamp notices a file that has been replaced since the latest refresh. That file must not get the
// options of the file before it, nor be refused for lacking that file's checksum.
func (m *member[T]) restamp(ctx context.Context) error {
	if _, replaced := m.onDisk(); !replaced {
		return nil
	}
	unlock, err := m.set.lockRefresh(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if installed, replaced := m.onDisk(); replaced {
		m.update(installed, m.set.roster.Load().finder, false)
	}
	return nil
}

// onDisk returns the stamp of what is now at the wanted file's path, if that is another file.
func (m *member[T]) onDisk() (now stamp, replaced bool) {
	m.mu.Lock()
	if m.wanted != nil {
		now = m.wanted.stamp
	}
	m.mu.Unlock()
	before := now.file
	now.file = stateOf(now.path)
	return now, now.file.info != nil && !now.file.same(before)
}

// within returns a context that ends with either of two, and has the values of the first.
func within(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// try starts one file, and records its failure, unless it was ctx that ended the try.
func (m *member[T]) try(ctx context.Context, f *file, start startFunc) error {
	found, err := m.find(f)
	if err == nil {
		err = start(ctx, candidate{file: f, path: found.Path, options: m.optionsFor(f, found)})
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	m.mu.Lock()
	passedOver := f.err == nil && f == m.wanted && len(m.fallbacks) > 0
	f.err = err
	if f == m.wanted && !time.Now().Before(f.retryAt) {
		m.retryLater(f)
	}
	m.mu.Unlock()
	if passedOver {
		m.set.logger.Warn("the installed plugin cannot be used, so the one before it stays",
			"plugin", m.name, "version", f.stamp.version, "error", err)
	}
	return err
}

// retryLater arranges another try of the wanted file, which has failed. That try is a reload, so no
// call waits for it. The caller holds the mutex.
func (m *member[T]) retryLater(f *file) {
	least := minRetry
	if _, refused := errors.AsType[syscall.Errno](f.err); refused {
		least = minSystemRetry
	}
	f.pause = min(max(2*f.pause, least), maxRetry)
	f.retryAt = time.Now().Add(f.pause)
	due, tenure := time.After(f.pause), m.tenure
	m.set.spawn(func() {
		select {
		case <-due:
			m.convergeLater()
		case <-tenure.Done():
		case <-m.life.Done():
		}
	})
}

func (m *member[T]) find(f *file) (discovery.Plugin, error) {
	m.mu.Lock()
	finder, found := f.finder, f.found
	m.mu.Unlock()
	if finder == nil {
		return found, nil
	}
	found, err := finder.Find(m.name, "")
	if finder.Lock == nil {
		found.PackageHash = "" // Only a lock forbids a plugin of a set to write beside itself.
	}
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		f.finder, f.found = nil, found
	}
	return found, err
}

// optionsFor asks the host for a file's options, unless the file has started before. The options
// may be why a try failed, so the next try asks again.
func (m *member[T]) optionsFor(f *file, found discovery.Plugin) goplugin.LaunchOption {
	m.mu.Lock()
	known := f.options
	m.mu.Unlock()
	if known != nil {
		return known
	}
	config := m.set.config
	opts := []goplugin.LaunchOption{goplugin.WithName(m.name), goplugin.WithRestart(goplugin.RestartPolicy{})}
	if config.IdleTimeout > 0 {
		opts = append(opts, goplugin.WithIdleTimeout(config.IdleTimeout))
	}
	if config.Options != nil {
		opts = append(opts, config.Options(m.name)...)
	}
	if m.replica == nil {
		return goplugin.WithLaunchOptions(append(opts, found.Confine(nil))...)
	}
	return goplugin.WithLaunchOptions(slices.Concat(opts, m.replica.options(found))...)
}

// serve records the file whose process now takes calls. A refresh may have come during its start.
func (m *member[T]) serve(c candidate) {
	f := c.file
	m.mu.Lock()
	f.options = c.options
	if running := m.launched; running != nil && m.serving.stamp.exceeds(f.stamp) {
		m.set.spawn(running.host.Supervisor().EndReplaced) // The supervisor is this function's caller.
	}
	m.serving, m.fallbacks = f, nil
	f.err, f.pause = nil, 0
	if f != m.wanted && m.wanted != nil && !f.revoked {
		m.fallbacks = []*file{f}
	}
	outdated := f != m.wanted
	m.mu.Unlock()
	if outdated {
		m.convergeLater()
	}
}
