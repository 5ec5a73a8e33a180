package lane

import (
	"google.golang.org/grpc/mem"
)

// batchSize is the most that is copied together, to be written at once.
const batchSize = 32 << 10

// backlog holds frames that wait to be written. It copies small frames together, and keeps the
// buffers of large messages.
type backlog struct {
	parts mem.BufferSlice
	// batch follows parts, unless it is nil.
	batch []byte
}

// backlogCost allows for buffers that are up to twice as large as what they hold.
func backlogCost(size int) int64 { return 2 * int64(size) }

func (b *backlog) isEmpty() bool { return len(b.parts) == 0 && b.batch == nil }

// add copies start, and takes references to the buffers of rest.
func (b *backlog) add(start []byte, rest mem.BufferSlice) {
	b.copy(start)
	for _, part := range rest {
		if part.Len() <= smallFrame {
			b.copy(part.ReadOnlyData())
			continue
		}
		b.endBatch()
		part.Ref()
		b.parts = append(b.parts, part)
	}
}

func (b *backlog) copy(data []byte) {
	if len(b.batch)+len(data) > batchSize {
		b.endBatch()
	}
	b.batch = append(b.batch, data...)
}

func (b *backlog) endBatch() {
	if b.batch != nil {
		b.parts = append(b.parts, mem.SliceBuffer(b.batch))
		b.batch = nil
	}
}

// take removes the first part of a backlog that is not empty. The caller must free the part.
func (b *backlog) take() mem.Buffer {
	if len(b.parts) == 0 {
		b.endBatch()
	}
	part := b.parts[0]
	b.parts[0] = nil
	b.parts = b.parts[1:]
	return part
}
