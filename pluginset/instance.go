package pluginset

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/conn"
	"github.com/goplugin/goplugin/internal/runtime/handle"
)

// maxReplicas is far above the cores of any machine.
const maxReplicas = 1024

// Instance is one use of a plugin, with its own configuration and its own processes.
type Instance struct {
	// Name tells the instance from the set's others, and names its processes in logs and errors.
	Name string
	// Plugin is any name that the plugin answers to.
	Plugin string
	// Config must fit the schema in the plugin's manifest, and fills each ${name} in its needs.
	// Empty means {}. The set does not send it to the plugin: do that in a start hook among Options.
	Config json.RawMessage
	// Replicas is how many processes share the calls. The default is 1. Each call goes to the process
	// that has the fewest, but a nested call goes to the process that waits for it, and a call that
	// carries a handle goes to the process that has the handle. A foreign plugin's broker belongs to
	// one process, so use it from a start hook.
	Replicas int
	// Options follow those of [Config.Options], and apply to each replica by itself.
	Options []goplugin.LaunchOption
}

func (i Instance) validate(maxLive int) error {
	switch {
	case i.Name == "":
		return errors.New("it has no name; set Instance.Name")
	case i.Plugin == "":
		return errors.New("it names no plugin; set Instance.Plugin")
	case i.Replicas < 0 || i.Replicas > maxReplicas:
		return fmt.Errorf("Instance.Replicas is %d; want 1 to %d", i.Replicas, maxReplicas)
	case maxLive > 0 && i.Replicas > maxLive:
		return fmt.Errorf("Instance.Replicas is %d, but MaxLive lets only %d plugins run", i.Replicas, maxLive)
	}
	return nil
}

// instance lasts from the first Start of a name until its Stop, and so does its client.
type instance[T any] struct {
	client T
	peer   goplugin.Peer
	shared
	// serving has the replicas that take calls. Only whoever is changing the instance uses it.
	serving []*member[T]
}

// shared is what the replicas of an instance have in common.
type shared struct {
	handles *handle.Table
	// group is nil until the first replica has started, and version is that replica's protocol version.
	group   *conn.Group
	version int
}

func (s *shared) endHandles() {
	s.handles.EndAll()
	s.handles.Await()
}

// Start runs an instance of a plugin, and returns its client once every replica has started. Each
// replica restarts, idles and follows upgrades by itself, as any plugin of the set does.
//
// If the name is running, the new instance takes its place with no failed call, as in a reload, and
// the earlier client goes on working. If the new one does not start, nothing changes. ctx bounds
// only the start.
func (s *Set[T]) Start(ctx context.Context, spec Instance) (client T, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("start the instance %s: %w", plaintext.Line(spec.Name), err)
		}
	}()
	if err := spec.validate(s.config.MaxLive); err != nil {
		return client, err
	}
	spec.Replicas, spec.Options = max(spec.Replicas, 1), slices.Clone(spec.Options)
	spec.Config = json.RawMessage(cmp.Or(string(spec.Config), "{}"))
	done, err := s.beginChange(ctx, spec.Name)
	if err != nil {
		return client, err
	}
	defer done()
	in := s.instance(spec.Name)
	if in == nil {
		in = &instance[T]{shared: shared{handles: handle.NewTable()}}
	} else {
		// The replicas that are to be replaced may keep their places until that is done.
		var letGo func()
		ctx, letGo = holdingAPlace(ctx)
		defer letGo()
	}
	replicas, err := s.launchReplicas(ctx, spec, in)
	if err != nil && in.serving == nil {
		in.endHandles()
	}
	if err != nil {
		return client, err
	}
	s.replace(spec.Name, in, replicas)
	return in.client, nil
}

// replace makes replicas the ones that take an instance's calls.
func (s *Set[T]) replace(name string, in *instance[T], replicas []*member[T]) {
	var members []*conn.Member
	for _, m := range replicas {
		members = append(members, m.replica.member)
	}
	in.group.Serve(members)
	for _, old := range in.serving {
		s.spawn(func() { s.retire(old, in.group) }) // If the set has closed, it closes the replica.
	}
	in.serving = replicas
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[name] = in
}

// Stop ends an instance, as [goplugin.Plugin.Close] does, and its client's calls then fail with
// [goplugin.ErrClosed]. If ctx ends first, the instance goes on stopping. For a name that is not
// running, the error is [discovery.ErrNotFound].
func (s *Set[T]) Stop(ctx context.Context, name string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("stop the instance %s: %w", plaintext.Line(name), err)
		}
	}()
	done, err := s.beginChange(ctx, name)
	if err != nil {
		return err
	}
	in := s.takeInstance(name)
	if in == nil {
		done()
		return notRunning{}
	}
	replicas := slices.DeleteFunc(s.allReplicas(), func(m *member[T]) bool { return m.replica.shared != &in.shared })
	result := make(chan error, 1)
	stopping := s.spawn(func() {
		defer done()
		err := s.dismiss(replicas)
		in.endHandles()
		result <- err
	})
	if !stopping {
		done()
		in.endHandles()
		return errClosed
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type notRunning struct{}

func (notRunning) Error() string { return "no instance of that name is running" }
func (notRunning) Unwrap() error { return discovery.ErrNotFound }

// beginChange waits until no other Start or Stop is at work on a name.
func (s *Set[T]) beginChange(ctx context.Context, name string) (done func(), _ error) {
	for ctx.Err() == nil && s.life.Err() == nil {
		s.mu.Lock()
		other, own := s.changing[name], make(chan struct{})
		s.changing[name] = cmp.Or(other, own)
		s.mu.Unlock()
		if other == nil {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.changing, name)
				close(own)
			}, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
		}
	}
	return nil, cmp.Or(ctx.Err(), errClosed)
}

// instance returns nil if no instance has the name.
func (s *Set[T]) instance(name string) *instance[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instances[name]
}

func (s *Set[T]) takeInstance(name string) *instance[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.instances, name)
	return s.instances[name]
}

func (s *Set[T]) takeInstances() []*instance[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.instances)
	return slices.Collect(maps.Values(s.instances))
}
