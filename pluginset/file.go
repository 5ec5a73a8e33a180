package pluginset

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

// maxFallbacks bounds the earlier files that a plugin remembers while none of its later ones has been tried.
const maxFallbacks = 3

// file is one state of a plugin's installed files, and of its entry in the lock. Its member's mutex guards its fields.
type file struct {
	stamp stamp
	// finder is set until found is. Finding a pinned file reads all of it, so that waits until the file is needed.
	finder *discovery.Finder
	found  discovery.Plugin
	// err is why the latest try to start the file failed.
	err error
	// pause is the latest wait for the file's writer to close it.
	pause time.Duration
}

// startFunc starts a process that runs a file.
type startFunc func(context.Context, *file, discovery.Plugin) error

// update records what is installed, and reports whether a process may have to follow. With retry, a file that failed gets another try.
func (m *member[T]) update(installed stamp, finder *discovery.Finder, retry bool) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.wanted
	if old != nil && old.stamp.same(installed) {
		if old.finder != nil {
			old.finder = finder // This frees the older snapshot.
		}
		if changed = old.err != nil && (retry || !old.stamp.packageTime.Equal(installed.packageTime)); changed {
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
	if len(m.fallbacks) > maxFallbacks { // The last is the oldest, and the only one that may have proved itself.
		m.fallbacks = slices.Delete(m.fallbacks, maxFallbacks-1, len(m.fallbacks)-1)
	}
	m.want(&file{stamp: installed, finder: finder})
	if i := slices.IndexFunc(m.fallbacks, func(f *file) bool { return f.stamp.same(installed) }); i >= 0 {
		m.wanted, m.fallbacks = m.fallbacks[i], m.fallbacks[i+1:]
		m.wanted.err = nil
	}
	return true
}

// remove reports whether the plugin was installed until now.
func (m *member[T]) remove() (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed, m.fallbacks = m.wanted != nil, nil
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
		return f.stamp.path == m.wanted.stamp.path && f.found.SHA256 == "" // It would only run the wanted file again.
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
		err = start(ctx, f, found)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	m.mu.Lock()
	news := f.err == nil && f == m.wanted
	passedOver := news && len(m.fallbacks) > 0
	if f.err = err; news && errors.Is(err, syscall.ETXTBSY) {
		passedOver = passedOver && f.pause == 0
		f.pause = supervisor.NextPause(f.pause)
		pause := f.pause
		m.set.spawn(func() { m.retryAfter(pause, f) })
	}
	m.mu.Unlock()
	if passedOver {
		m.set.logger.Warn("the installed plugin cannot be used, so the one before it stays", "plugin", m.name, "version", f.stamp.version, "error", err)
	}
	return err
}

// retryAfter gives another try to a file that was open for writing, since no event tells when its writer closes it.
func (m *member[T]) retryAfter(pause time.Duration, f *file) {
	select {
	case <-time.After(pause):
	case <-m.set.life.Done():
		return
	}
	m.mu.Lock()
	stillWanted := f == m.wanted
	if stillWanted {
		f.err = nil
	}
	m.mu.Unlock()
	if stillWanted {
		m.convergeLater()
	}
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

func (m *member[T]) program(f *file, found discovery.Plugin) host.Program {
	return host.Program{Path: found.Path, Change: bridge.Change(found.Pin()), Serving: func() { m.serve(f) }}
}

// serve records the file whose process now takes calls. A refresh may have come during its start.
func (m *member[T]) serve(f *file) {
	m.mu.Lock()
	m.serving, f.err, m.fallbacks = f, nil, nil
	if f != m.wanted && m.wanted != nil {
		m.fallbacks = []*file{f}
	}
	outdated := f != m.wanted && (m.wanted == nil || m.wanted.err == nil)
	m.mu.Unlock()
	if outdated {
		m.convergeLater()
	}
}
