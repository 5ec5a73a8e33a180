// Package memory bounds what a plugin can make its host hold, and supplies the buffers for
// messages.
package memory

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
)

// exceeds is part of the text of every error about a host's limits.
const exceeds = " would exceed the host's "

const (
	// MaxHeader bounds a call's metadata, and an error with its details, where there is no budget.
	MaxHeader = 16 << 20
	// minHeader has room for a panic's value and stack.
	minHeader = 128 << 10
	// headerGrowth is more than a header grows by when it is read. The worst is a list of empty
	// details, which gRPC decodes before any code of ours can look at it, and hands out as a copy.
	headerGrowth = 128
)

// Budget counts the bytes that a host holds for one plugin. A nil Budget has no limit.
type Budget struct {
	// DeepStack is held while a message that [Cost.IsDeep] is decoded.
	DeepStack sync.Mutex

	limit int64
	used  atomic.Int64
	// regions is the part of used that is shared memory.
	regions atomic.Int64
	shapes  shapes
}

// NewBudget returns a budget of which nothing is used.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the size of a budget that is not nil.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns how much of a budget that is not nil is taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// Window returns how far the sender of a stream may be ahead of its handler: 128 KiB for a budget
// of 1 GiB. It is small, so that a slow handler slows thousands of senders before they fill the
// budget. HTTP/2 begins with 64 KiB.
func (b *Budget) Window() int64 { return min(max(b.limit/8192, 64<<10), 4<<20) }

// MaxHeader returns the limit on a call's metadata, and on an error with its details: 8 MiB for a
// budget of 1 GiB.
func (b *Budget) MaxHeader() int {
	if b == nil {
		return MaxHeader
	}
	return int(min(max(b.limit/headerGrowth, minHeader), MaxHeader))
}

// Admit takes size for a new call. It leaves the last quarter of the budget to the calls that are
// under way, so that a busy plugin meets a refusal before it is ended.
func (b *Budget) Admit(size int64) bool {
	return b == nil || addWithin(&b.used, size, b.limit-b.limit/4)
}

// Take reports false, and takes nothing, if size does not fit.
func (b *Budget) Take(size int64) bool { return b == nil || addWithin(&b.used, size, b.limit) }

// Charge takes size even if it does not fit, for memory that is already in use.
func (b *Budget) Charge(size int64) { b.Give(-size) }

// Give returns what was taken.
func (b *Budget) Give(size int64) {
	if b != nil {
		b.used.Add(-size)
	}
}

// TakeRegion is [Budget.Admit] for shared memory. The regions of all of a plugin's processes
// together get an eighth of the budget, so that they never crowd out the calls themselves.
func (b *Budget) TakeRegion(size int64) bool {
	fits := addWithin(&b.regions, size, b.limit/8)
	if !fits {
		return false
	}
	fits = b.Admit(size)
	if !fits {
		b.regions.Add(-size)
	}
	return fits
}

// GiveRegion returns what [Budget.TakeRegion] took.
func (b *Budget) GiveRegion(size int64) {
	b.Give(size)
	b.regions.Add(-size)
}

func addWithin(count *atomic.Int64, size, limit int64) bool {
	for {
		before := count.Load()
		if before+size > limit {
			return false
		}
		swapped := count.CompareAndSwap(before, before+size)
		if swapped {
			return true
		}
	}
}

// Exceeded returns the error for something that does not fit.
func (b *Budget) Exceeded(what string) error {
	return fmt.Errorf("%s%smemory budget of %s for this plugin; see goplugin.WithMemoryBudget",
		what, exceeds, Format(b.limit))
}

// HeaderExceeded returns the error for something that is over a limit from [Budget.MaxHeader].
func HeaderExceeded(what string, limit int) error {
	return fmt.Errorf("%s%slimit of %s on an error or on metadata, which follows from goplugin.WithMemoryBudget; "+
		"send the data in a message", what, exceeds, Format(int64(limit)))
}

// IsExceeded reports whether a text includes that of an error from this package.
func IsExceeded(text string) bool { return strings.Contains(text, exceeds) }

// Format formats a number of bytes.
func Format(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d KiB", bytes>>10)
	}
	return fmt.Sprintf("%d MiB", bytes>>20)
}
