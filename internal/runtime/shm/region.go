// Package shm carries the bytes of a lane through memory that both processes have mapped.
//
// A region has a few slots for each direction. The writer adds to a slot, labels it with its length,
// and at some point seals it. The reader copies the slot out, and counts a sealed slot as consumed.
// A side that finds nothing to do spins for a moment, if that has been paying off, and then sleeps
// on the lane's socket, where the other side wakes it with one byte. The socket also tells each side
// of the other's end.
//
// The other side may write anything into the region at any moment. So each side keeps its own
// counts in private memory, reads each of the other side's words once and checks it, and gives its
// caller only copies.
package shm

import (
	"sync/atomic"
	"unsafe"
)

// Version names the layout of the region and the exchange that sets it up. A change to either is a
// new version.
const Version = 2

const (
	slots = 4
	// slotSize is a whole number of pages on every system.
	slotSize = 64 << 10
	// RegionSize is the most memory that one region can take: a slot's worth for the header, and
	// the slots.
	RegionSize = slotSize + 2*slots*slotSize
	tokenSize  = 16
	// lineSize covers the pair of cache lines that processors fetch together.
	lineSize = 128
	// sealed is the bit of a label which says that the slot will not grow.
	sealed = 1 << 31
)

// header is the start of a region. Its integers are in the machine's own byte order.
type header struct {
	// token proves to the plugin that the region is the one that the host has named through TLS.
	token        [tokenSize]byte
	_            [lineSize - tokenSize]byte
	host, plugin words
}

// words is what one side tells the other. A write takes a cache line away from the other core,
// so words that change at different times have lines of their own.
type words struct {
	// labels has, for each of this side's slots, the count of slots begun so far and then the slot's
	// length, as two halves. The length may have the bit [sealed].
	labels [slots]atomic.Uint64
	_      [lineSize - 8*slots]byte
	// consumed counts the other side's slots that this side has emptied.
	consumed atomic.Uint32
	_        [lineSize - 4]byte
	// sleeping has a bit for each [need] for which this side sleeps. The other side clears the bit
	// as it wakes this side.
	sleeping atomic.Uint32
	// tempo is the [tempo] of this side's last call, if it is the side that makes calls.
	tempo atomic.Uint32
	// open is 1 until the host is about to free the region's pages, which then read as zeros.
	open atomic.Uint32
	_    [lineSize - 12]byte
}

// need is what a side waits for.
type need uint32

const (
	needData need = 1 + iota
	needRoom
)

// half is the part of a region that one side writes.
type half struct {
	*words
	data []byte
}

func headerOf(region []byte) *header { return (*header)(unsafe.Pointer(unsafe.SliceData(region))) }

func halvesOf(region []byte) (host, plugin half) {
	data := region[slotSize:]
	return half{&headerOf(region).host, data[:slots*slotSize]}, half{&headerOf(region).plugin, data[slots*slotSize:]}
}

// slot returns the slot that a count of slots leads to.
func (h half) slot(count uint32) []byte { return h.data[count%slots*slotSize:][:slotSize] }
