package pluginset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/plaintext"
)

// removalDelay is how long a plugin must stay away before the watcher takes it as removed. It may
// only seem so, between the removal of a file and the arrival of the next, or in a lock that is half written.
const removalDelay = 500 * time.Millisecond

// roster is the set's plugins after one refresh. It never changes.
type roster[T any] struct {
	finder *discovery.Finder
	names  []string
	// members also has the plugins that have been removed, whose clients must work again if they come back.
	members map[string]*member[T]
	// removed has those plugins alone, in order.
	removed []*member[T]
	// byName has the installed plugins under each name that they answer to.
	byName map[string][]*member[T]
	// others has the services of the packages that are for another kind of set.
	others map[string][]string
	// missing says since when the watcher has not found a plugin that still counts as installed.
	missing map[string]time.Time
}

func (r *roster[T]) add(m *member[T]) {
	r.names = append(r.names, m.name)
	for rest, more := keyOf(m.name), true; more; _, rest, more = strings.Cut(rest, "/") {
		r.byName[rest] = append(r.byName[rest], m)
	}
}

func (r *roster[T]) find(name string) (*member[T], error) {
	matches := r.byName[keyOf(name)]
	if exact := r.members[keyOf(name)]; slices.Contains(matches, exact) {
		return exact, nil
	}
	hasNoAddress := func(m *member[T]) bool { return !strings.Contains(m.name, "/") }
	for _, end := range []string{name, r.finder.Prefix + name} { // A repository's name may start with the prefix.
		if len(matches) == 0 {
			matches = slices.DeleteFunc(slices.Clone(r.byName[strings.ToLower(end)]), hasNoAddress)
		}
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	switch found, err := r.finder.Find(name, ""); { // The finder can say what is wrong, and how to mend it.
	case err == nil && r.others[keyOf(found.Name)] != nil:
		return nil, fmt.Errorf("plugin %s: %w for this set, since it serves only %s",
			plaintext.Line(name), discovery.ErrNotFound, strings.Join(r.others[keyOf(found.Name)], ", "))
	case err == nil:
		return nil, fmt.Errorf("plugin %s: %w", plaintext.Line(name), discovery.ErrNotFound)
	case errors.Is(err, discovery.ErrNotLocked) && len(matches) == 0 && r.hasHad(name):
		return nil, fmt.Errorf("%w; it is %w any more", err, discovery.ErrNotFound)
	default:
		return nil, err
	}
}

// hasHad reports whether a plugin that answers to a name has ever been in the set.
func (r *roster[T]) hasHad(name string) bool {
	for key := range r.members {
		if key == keyOf(name) || strings.HasSuffix(key, "/"+strings.ToLower(name)) {
			return true
		}
	}
	return false
}

// Refresh reads the lock file and the directories again. It is for a set without
// [Config.Watch], and for file systems that give no events, such as NFS.
//
// A running plugin whose file has changed is reloaded, with no failed call, and Refresh waits for
// that within ctx. Any other plugin takes its new file at its next start. A plugin that is no longer
// installed takes no new calls, and those in flight get the grace period.
//
// A file that is unpinned or does not start replaces none that works. Refresh returns its error, and
// the set tries the file again in the background, after pauses that double up to a minute.
func (s *Set[T]) Refresh(ctx context.Context) error {
	changes, err := s.refresh(ctx, true)
	if err != nil {
		return err
	}
	var errs []error
	for _, result := range changes {
		select {
		case err := <-result:
			errs = append(errs, err)
		case <-ctx.Done():
			return errors.Join(append(errs, ctx.Err())...)
		}
	}
	return errors.Join(errs...)
}

// refreshUnasked is the watcher's refresh, which waits for no plugin. It reports whether a plugin
// is missing, so that another refresh must follow even with no further change.
func (s *Set[T]) refreshUnasked() (removing bool, _ error) {
	_, err := s.refresh(s.life, false)
	return err == nil && len(s.roster.Load().missing) > 0, err
}

// lockRefresh waits until no other goroutine is changing what the set takes as installed.
func (s *Set[T]) lockRefresh(ctx context.Context) (unlock func(), _ error) {
	select {
	case s.refreshing <- struct{}{}:
		return func() { <-s.refreshing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// refresh returns a channel for each plugin that has to act on a change, with the error of that.
func (s *Set[T]) refresh(ctx context.Context, asked bool) (changes []<-chan error, _ error) {
	unlock, err := s.lockRefresh(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s.life.Err() != nil {
		return nil, errClosed
	}
	found, err := s.source.read()
	if err != nil {
		return nil, err
	}
	previous := s.roster.Load()
	next := &roster[T]{
		finder: found.finder, others: map[string][]string{}, members: map[string]*member[T]{},
		byName: map[string][]*member[T]{}, missing: map[string]time.Time{},
	}
	maps.Copy(next.members, previous.members)
	for key, plugin := range found.plugins {
		// An upgrade that drops the service counts as broken, so that the version before it stays.
		if plugin.otherServices != nil && !slices.Contains(previous.byName[key], previous.members[key]) {
			next.others[key] = plugin.otherServices
			delete(found.plugins, key)
		} else if next.members[key] == nil {
			next.members[key] = newMember(s, plugin.name)
		}
	}
	replicas := map[string][]*member[T]{}
	for _, m := range s.allReplicas() {
		replicas[m.name] = append(replicas[m.name], m)
	}
	for _, key := range slices.Sorted(maps.Keys(next.members)) {
		m := next.members[key]
		var follow func(*member[T]) bool
		since, wasMissing := previous.missing[key]
		switch plugin, isFound := found.plugins[key]; {
		case isFound:
			follow = func(m *member[T]) bool { return m.update(plugin.stamp, found.finder, asked) }
			next.add(m)
		case asked || !slices.Contains(previous.byName[key], m) || wasMissing && time.Since(since) >= removalDelay:
			follow = (*member[T]).remove
			next.removed = append(next.removed, m)
		default:
			next.missing[key] = cmp.Or(since, time.Now())
			next.add(m)
			continue
		}
		for _, m := range append(replicas[m.name], m) {
			if follow(m) {
				changes = append(changes, m.convergeLater())
			}
		}
	}
	slices.Sort(next.names)
	s.roster.Store(next)
	return changes, nil
}
