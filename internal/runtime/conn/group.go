package conn

import (
	"context"
	"slices"
	"sync"
)

// Group spreads one client's calls over several plugins, which share one [Handles].
type Group struct {
	// choosing lets one call at a time choose, so that each sees where the one before it went.
	choosing sync.Mutex

	mu sync.Mutex
	// serving is never empty. all also has the members that are finishing their calls. Neither slice
	// is changed in place.
	serving, all []*Member
}

// Member is one plugin of a group.
type Member struct {
	peer *Peer
	// penalty is added to twice the number of the member's calls. The least sum gets the next call.
	penalty func() int

	// chosen has the calls that the member was chosen for, and that no process has taken yet.
	chosen sync.WaitGroup
	// waiting counts those calls, and replaced means that chosen gains no more. The group's lock guards both.
	waiting  int
	replaced bool
}

// NewMember returns a member whose penalty keeps calls away while it is slow to take them. A penalty
// of 1 puts it after every member that has no call.
func NewMember(peer *Peer, penalty func() int) *Member { return &Member{peer: peer, penalty: penalty} }

// NewGroup returns a group that has one plugin until [Group.Replace].
func NewGroup(first *Peer) *Group {
	members := []*Member{NewMember(first, func() int { return 0 })}
	return &Group{serving: members}
}

// Peer returns the peer whose calls the group spreads.
func (g *Group) Peer() *Peer { return &Peer{group: g} }

// Replace sends new calls to other members. The members before keep their nested calls and their
// handles until [Group.Remove].
func (g *Group) Replace(members []*Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, old := range g.serving {
		old.replaced = true
	}
	g.serving, g.all = members, slices.Concat(g.all, members)
}

// Remove forgets a member that has been replaced.
func (g *Group) Remove(member *Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.all = slices.DeleteFunc(slices.Clone(g.all), func(other *Member) bool { return other == member })
}

// AwaitChosen waits until every call for which a replaced member was chosen has reached a process,
// or has ended.
func (m *Member) AwaitChosen() { m.chosen.Wait() }

// lead returns the peer that stands for a group wherever any one of its members will do.
func (p *Peer) lead() *Peer {
	if p.group == nil {
		return p
	}
	p.group.mu.Lock()
	defer p.group.mu.Unlock()
	return p.group.serving[0].peer
}

func (p *Peer) members() (peers []*Peer) {
	if p.group == nil {
		return []*Peer{p}
	}
	p.group.mu.Lock()
	defer p.group.mu.Unlock()
	for _, member := range p.group.everyone() {
		peers = append(peers, member.peer)
	}
	return peers
}

// everyone needs the lock.
func (g *Group) everyone() []*Member {
	if g.all == nil {
		return g.serving
	}
	return g.all
}

// choose returns a peer for one call. Its admitted must be called, and may be called again.
func (p *Peer) choose(ctx context.Context, request any) *Peer {
	g := p.group
	g.choosing.Lock()
	defer g.choosing.Unlock()
	holder := p.Endpoint().config.Handles.Holder(request, p, func() *Endpoint {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.best(ctx, nil).peer.endpoint
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	member := g.best(ctx, holder)
	peer := *member.peer
	peer.judge, peer.admitted = p.judge, func() {}
	if member.replaced {
		return &peer
	}
	member.waiting++
	member.chosen.Add(1)
	peer.admitted = sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		member.waiting--
		member.chosen.Done()
	})
	return &peer
}

// best needs the lock. It returns the member that is waiting for a call, or else the member that holds
// the call's handles, or else the member that is least busy.
func (g *Group) best(ctx context.Context, holder *Endpoint) *Member {
	for _, member := range g.everyone() {
		if member.peer.endpoint.NestedIn(ctx) != nil {
			return member
		}
	}
	var best *Member
	var least int
	for _, member := range g.serving {
		if member.peer.endpoint == holder {
			return member
		}
		load := 2*(member.waiting+member.peer.endpoint.activity.InFlight()) + member.penalty()
		if best == nil || load < least {
			best, least = member, load
		}
	}
	return best
}
