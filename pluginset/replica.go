package pluginset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/bridge"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/host"
	"github.com/goplugin/goplugin/internal/runtime/supervisor"
)

// These are the penalties of a replica that cannot take a call at once. See [conn.NewMember].
const (
	// mustStart wakes an idle replica only when every running one is busy.
	mustStart = 1
	// mustWait puts a replica after every one that is running, and mustFail after all others.
	mustWait = 1 << 20
	mustFail = 1 << 28
)

// replica is what makes a member one of the plugins that run an instance.
type replica struct {
	spec   Instance
	index  int
	shared *shared
	// group is made by the launch of an instance's first replica. It is nil in every other.
	group *conn.Group
	// member is nil until the replica has been launched.
	member *conn.Member
}

// options returns what follows the set's own options, for one file.
func (r *replica) options(found discovery.Plugin) []goplugin.LaunchOption {
	name := r.spec.Name
	if r.spec.Replicas > 1 {
		name = fmt.Sprintf("%s[%d]", name, r.index)
	}
	return slices.Concat([]goplugin.LaunchOption{goplugin.WithName(name)}, r.spec.Options,
		[]goplugin.LaunchOption{found.Confine(r.spec.Config)})
}

// join makes a launch part of the instance. The first launch's client becomes that of all replicas.
func (r *replica) join(l *bridge.Launch, penalty func() int) {
	l.Host.SharedHandles = r.shared.handles
	isFirst := r.shared.group == nil
	l.Front = func(own *conn.Peer) *conn.Peer {
		r.member = conn.NewMember(own, penalty)
		if !isFirst {
			return own
		}
		r.group = conn.NewGroup(r.member)
		return r.group.Peer()
	}
	if !isFirst {
		isOther := func(a host.Accepted) bool { return a.Protocol.Version != r.shared.version }
		l.Host.Accepted = slices.DeleteFunc(l.Host.Accepted, isOther)
	}
}

// penalty tells the group how soon the replica could take a call.
func (m *member[T]) penalty() int {
	switch status := m.seat.plugin.Load().Supervisor().Status(); {
	case status.State == supervisor.Ready:
		return 0
	case status.Failure != nil || status.Err != nil:
		return mustFail
	case status.State == supervisor.Idle && m.set.room.seats(&m.seat):
		return mustStart
	}
	return mustWait
}

// launchReplicas starts all the replicas of an instance, or leaves none.
func (s *Set[T]) launchReplicas(ctx context.Context, spec Instance, in *instance[T]) ([]*member[T], error) {
	replicas, err := s.enrol(ctx, spec, &in.shared)
	if err != nil {
		return nil, err
	}
	// The first goes alone, so that a wrong configuration is reported once, and the version is known.
	err = replicas[0].start(ctx)
	if err == nil && in.group == nil {
		first := replicas[0].current()
		in.client, in.peer = first.client, first.plugin
		in.group, in.version = replicas[0].replica.group, first.plugin.Version()
	}
	if err == nil {
		starts, ctx := errgroup.WithContext(ctx)
		for _, m := range replicas[1:] {
			starts.Go(func() error { return m.start(ctx) })
		}
		err = starts.Wait()
	}
	if err != nil {
		return nil, errors.Join(err, s.dismiss(replicas))
	}
	return replicas, nil
}

func (m *member[T]) start(ctx context.Context) error {
	_, release, err := m.occupy(ctx)
	if err == nil {
		release()
	}
	return err
}

// enrol makes the members of an instance, which follow what is installed from then on.
func (s *Set[T]) enrol(ctx context.Context, spec Instance, shared *shared) (replicas []*member[T], _ error) {
	unlock, err := s.lockRefresh(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	roster := s.roster.Load()
	plugin, err := roster.find(spec.Plugin)
	if err != nil {
		return nil, err
	}
	plugin.mu.Lock()
	installed := plugin.wanted.stamp
	plugin.mu.Unlock()
	for index := range spec.Replicas {
		m := newMember(s, plugin.name)
		m.replica = &replica{spec: spec, index: index, shared: shared}
		m.update(installed, roster.finder, false)
		replicas = append(replicas, m)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas = append(s.replicas, replicas...)
	return replicas, nil
}

// retire ends a replica that has been replaced, when its calls have ended.
func (s *Set[T]) retire(m *member[T], group *conn.Group) {
	plugin := m.current().host
	plugin.Supervisor().Retire()
	plugin.AwaitProcesses(s.life)
	if err := s.dismiss([]*member[T]{m}); err != nil {
		s.logger.Warn("a replaced instance did not stop cleanly", "instance", m.replica.spec.Name, "error", err)
	}
	group.Remove(m.replica.member)
}

// dismiss closes replicas, even those that are being launched, and takes them out of the set.
func (s *Set[T]) dismiss(replicas []*member[T]) error {
	for _, m := range replicas {
		m.end()
	}
	for _, m := range replicas {
		m.mu.Lock()
		launch := m.attempt
		m.mu.Unlock()
		if launch != nil {
			<-launch.done
		}
	}
	err := closeAll(replicas)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replicas = slices.DeleteFunc(s.replicas, func(m *member[T]) bool { return slices.Contains(replicas, m) })
	return err
}

func (s *Set[T]) allReplicas() []*member[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.replicas)
}
