package conn

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Group spreads one client's calls over several plugins, which share one [Handles].
type Group struct {
	// choosing lets one call at a time choose, so that each sees where the one before it went.
	choosing sync.Mutex

	// changing orders the changes of roll.
	changing sync.Mutex
	roll     atomic.Pointer[roll]
}

// roll is a group's members at one moment. It never changes.
type roll struct {
	// serving is never empty. all also has the members that are finishing their calls.
	serving, all []*Member
}

// Member is one plugin of a group.
type Member struct {
	peer *Peer
	// penalty is added to twice the number of the member's calls. The least sum gets the next call.
	penalty func() int
	// waiting counts the calls that the member was chosen for, and that no process has taken yet.
	waiting atomic.Int64
	// tenure lasts until the member is replaced.
	tenure  context.Context
	replace context.CancelFunc
}

// NewMember returns a member whose penalty keeps calls away while it is slow to take them. A penalty
// of 1 puts it after every member that has no call.
func NewMember(peer *Peer, penalty func() int) *Member {
	m := &Member{peer: peer, penalty: penalty}
	m.tenure, m.replace = context.WithCancel(context.Background())
	return m
}

// NewGroup returns a group whose calls go to one member.
func NewGroup(first *Member) *Group {
	g, members := new(Group), []*Member{first}
	g.roll.Store(&roll{serving: members, all: members})
	return g
}

// Peer returns the peer whose calls the group spreads.
func (g *Group) Peer() *Peer { return &Peer{group: g} }

// Serve sends calls to some members, even the calls that are waiting for others. Those others keep
// their nested calls and their handles until [Group.Remove].
func (g *Group) Serve(members []*Member) {
	g.changing.Lock()
	defer g.changing.Unlock()
	others := without(g.roll.Load().all, members...)
	g.roll.Store(&roll{serving: members, all: slices.Concat(members, others)})
	for _, other := range others {
		other.replace()
	}
}

// Remove forgets a member that has been replaced.
func (g *Group) Remove(member *Member) {
	g.changing.Lock()
	defer g.changing.Unlock()
	before := g.roll.Load()
	g.roll.Store(&roll{serving: before.serving, all: without(before.all, member)})
}

func without(all []*Member, unwanted ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(all), func(m *Member) bool { return slices.Contains(unwanted, m) })
}

// lead returns the peer that stands for a group wherever any one of its members will do.
func (p *Peer) lead() *Peer {
	if p.group == nil {
		return p
	}
	return p.group.roll.Load().serving[0].peer
}

func (p *Peer) members() (peers []*Peer) {
	if p.group == nil {
		return []*Peer{p}
	}
	for _, member := range p.group.roll.Load().all {
		peers = append(peers, member.peer)
	}
	return peers
}

// spread makes a call through a member of the group. If that member is replaced, or fails to start,
// before one of its processes has taken the call, another gets it.
func (p *Peer) spread(ctx context.Context, request any, send func(member *Peer) error) error {
	for c := p.choose(p.group.waitingFor(ctx), request); ; c = p.choose(c.standIn, request) {
		if err := c.send(p.judge, send); !c.withdrawn {
			return err
		}
	}
}

// waitingFor returns the member in whose process a call is nested, or nil.
func (g *Group) waitingFor(ctx context.Context) *Member {
	for call := range chainOf(ctx) {
		for _, member := range g.roll.Load().all {
			if member.peer.endpoint == call.link.endpoint {
				return member
			}
		}
	}
	return nil
}

// choose takes the member that is given, or else the one that holds the request's handles, or else
// the one that is least busy.
func (p *Peer) choose(member *Member, request any) *choice {
	p.group.choosing.Lock()
	defer p.group.choosing.Unlock()
	if member == nil {
		serving := p.group.roll.Load().serving
		member = leastBusy(serving)
		holder := member.peer.endpoint.config.Handles.Holder(request, p, member.peer.endpoint)
		if i := slices.IndexFunc(serving, func(m *Member) bool { return m.peer.endpoint == holder }); i >= 0 {
			member = serving[i]
		}
	}
	member.waiting.Add(1)
	return &choice{group: p.group, member: member}
}

// leastBusy prefers the first of equals, so that the others can fall idle. For none, it returns nil.
func leastBusy(members []*Member) (best *Member) {
	var least int
	for _, m := range members {
		calls := int(m.waiting.Load()) + m.peer.endpoint.activity.InFlight()
		if load := 2*calls + m.penalty(); best == nil || load < least {
			best, least = m, load
		}
	}
	return best
}

// choice is a member's claim on one call. It is nil for a call that no group has placed.
type choice struct {
	group  *Group
	member *Member
	// standIn is nil unless the member has failed, and another is ready.
	standIn *Member
	// settled means that the call no longer counts as waiting, and withdrawn that it must go elsewhere.
	settled, withdrawn bool
}

func (c *choice) send(judge func(reply any) error, send func(member *Peer) error) error {
	defer c.settle()
	peer := *c.member.peer
	peer.judge, peer.choice = judge, c
	return send(&peer)
}

// await calls enter with a context that also ends when the member is replaced.
func (c *choice) await(ctx context.Context, enter func(context.Context) error) error {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.member.tenure, cancel)()
	err := enter(bounded)
	switch {
	case err == nil:
	case c.err() != nil:
		c.withdrawn = ctx.Err() == nil
		return cmp.Or(ctx.Err(), err)
	case ctx.Err() == nil && c.group.waitingFor(ctx) == nil:
		isUnfit := func(m *Member) bool { return m == c.member || m.penalty() > 0 }
		c.standIn = leastBusy(slices.DeleteFunc(slices.Clone(c.group.roll.Load().serving), isUnfit))
		c.withdrawn = c.standIn != nil
	}
	return err
}

// settle may be called again.
func (c *choice) settle() {
	if c != nil && !c.settled {
		c.settled = true
		c.member.waiting.Add(-1)
	}
}

// err is set once the member has been replaced.
func (c *choice) err() error {
	if c == nil {
		return nil
	}
	return c.member.tenure.Err()
}

func (c *choice) wasWithdrawn() bool { return c != nil && c.withdrawn }

// OccupyAny is [Peer.Occupy] for a call that the caller sends by itself, and that any of a group's
// members could take.
func (p *Peer) OccupyAny(ctx context.Context) (link *Link, release func(), err error) {
	if p.group == nil {
		return p.Occupy(ctx)
	}
	err = p.spread(ctx, nil, func(member *Peer) (err error) {
		link, release, err = member.Occupy(ctx)
		return err
	})
	return link, release, err
}
