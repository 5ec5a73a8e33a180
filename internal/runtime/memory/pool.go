package memory

import (
	"math/bits"
	"sync"

	"google.golang.org/grpc/mem"
)

// largestClass is the exponent of the largest buffer that is reused, which is 64 MiB.
const largestClass = 26

// Pool supplies buffers of less than twice the size that is asked for. They are not cleared.
//
// gRPC's own pool keeps all buffers over 1 MiB together and clears the whole of
// each, so after one huge message it would spend that huge buffer on every large one.
var Pool mem.BufferPool = new(pool)

// pool holds buffers whose capacities are powers of two, by exponent.
type pool [largestClass + 1]sync.Pool

func (p *pool) Get(size int) *[]byte {
	class := bits.Len(uint(max(size, 1) - 1))
	if class > largestClass {
		return new(make([]byte, size))
	}
	buffer, ok := p[class].Get().(*[]byte)
	if ok {
		*buffer = (*buffer)[:size]
		return buffer
	}
	return new(make([]byte, size, 1<<class))
}

// capacityFor returns the memory that a message of the given size takes in a buffer.
func capacityFor(size int) int {
	if mem.IsBelowBufferPoolingThreshold(size) || size > 1<<largestClass {
		return size
	}
	return 1 << bits.Len(uint(size-1))
}

func (p *pool) Put(buffer *[]byte) {
	class := bits.Len(uint(cap(*buffer))) - 1
	if class >= 0 && class <= largestClass && cap(*buffer) == 1<<class {
		p[class].Put(buffer)
	}
}
