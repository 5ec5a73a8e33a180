package handle

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/goplugin/goplugin/internal/runtime/conn"
)

// OnlyIn implements [conn.Handles].
func (*Table) OnlyIn(owner uint64, parts [][]byte, whole []byte) (ids []uint64) {
	// The parts have no descriptor here. An owner is a random number, so its encoding marks a handle.
	mark := protowire.AppendTag(nil, 1, protowire.Fixed64Type)
	mark = protowire.AppendFixed64(mark, owner)
	mark = protowire.AppendTag(mark, 2, protowire.VarintType)
	elsewhere := map[uint64]int{}
	count := func(encoded []byte, step int) {
		for _, rest, found := bytes.Cut(encoded, mark); found; _, rest, found = bytes.Cut(rest, mark) {
			id, _ := protowire.ConsumeVarint(rest)
			elsewhere[id] += step
		}
	}
	count(whole, 1)
	for _, part := range parts {
		count(part, -1)
	}
	for id, times := range elsewhere {
		if times == 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// Unseen implements [conn.Handles].
func (t *Table) Unseen(caller *conn.Link, ids []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if l := t.leases[id]; l != nil && l.losable && l.holder == caller {
			l.orphan()
		}
	}
}
