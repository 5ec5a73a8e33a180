package pluginset

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/goplugin/goplugin"
)

// Stats is the figures of one plugin of a set. A plugin that has not been used is in [goplugin.StateIdle].
type Stats struct {
	goplugin.Stats
	Name string
	// Instance is empty unless these are the figures of one replica of the [Instance] of that name.
	// A replica's counts last through restarts and upgrades. Starting the name again makes new
	// replicas, which count from zero.
	Instance string
	// Version is that of the file that runs, or else of the one that is to run next. It is empty if the file has none.
	Version string
	// Err is why the installed file did not start, at the latest try. An earlier file may be serving in
	// its place. For a plugin that has been removed, it is [discovery.ErrNotFound].
	Err error
}

// Stats returns each plugin's figures, in the order of [Set.Names]. After those come the plugins that
// have been removed and still have a process, in [goplugin.StateStopping], and then each replica of
// each instance, oldest first. One Start's replicas are in the order that logs number them in, as
// name[0] and name[1], and follow any that they are replacing. It starts no plugin, and keeps none
// awake.
func (s *Set[T]) Stats() []Stats {
	r := s.roster.Load()
	all := make([]Stats, len(r.names))
	for i, name := range r.names {
		all[i] = r.members[keyOf(name)].stats()
	}
	for _, m := range r.removed {
		if stats := m.stats(); stats.Processes > 0 {
			all = append(all, stats)
		}
	}
	for _, m := range s.allReplicas() {
		stats := m.stats()
		stats.Instance = m.replica.spec.Name
		all = append(all, stats)
	}
	return all
}

func (m *member[T]) stats() Stats {
	stats := Stats{Name: m.name, Stats: goplugin.Stats{State: goplugin.StateIdle}}
	running := m.current()
	if running != nil {
		stats.Stats = running.plugin.Stats()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case running != nil:
	case m.set.life.Err() != nil:
		stats.State = goplugin.StateClosed
	case m.attempt != nil && m.attempt.underWay():
		stats.State, stats.Processes = goplugin.StateStarting, 1
	}
	if m.wanted != nil {
		stats.Version, stats.Err = m.choices()[0].stamp.version, m.wanted.err
	} else {
		stats.State, stats.Err = goplugin.StateStopping, m.errRemoved()
	}
	if stats.PID != 0 && m.serving != nil {
		stats.Version = m.serving.stamp.version
	}
	return stats
}

// Stacks is [goplugin.Plugin.Stacks] for every replica of an instance, or else for a plugin.
func (s *Set[T]) Stacks(ctx context.Context, name string) (string, error) {
	members := slices.DeleteFunc(s.allReplicas(), func(m *member[T]) bool { return m.replica.spec.Name != name })
	if len(members) == 0 {
		m, err := s.roster.Load().find(name)
		if err != nil {
			return "", err
		}
		members = append(members, m)
	}
	texts, errs := make([]string, len(members)), make([]error, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		if running := m.current(); running != nil {
			asking.Go(func() { texts[i], errs[i] = running.plugin.Stacks(ctx) })
		}
	}
	asking.Wait()
	return strings.Join(texts, ""), errors.Join(errs...)
}
