// Package memory bounds what a plugin can make its host hold, and supplies the buffers for messages.
package memory

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// remedy ends every error about a budget.
const remedy = "; see goplugin.WithMemoryBudget"

// Budget counts the bytes that a host holds for one plugin. A nil Budget has no limit.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// NewBudget returns a budget of which nothing is used.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the size of a budget that is not nil.
func (b *Budget) Limit() int64 { return b.limit }

// Window returns how far the sender of a stream may be ahead of its handler: 128 KiB for a budget of 1 GiB.
// It is small, so that a slow handler slows thousands of senders before they fill the budget. HTTP/2 begins with 64 KiB.
func (b *Budget) Window() int64 { return min(max(b.limit/8192, 64<<10), 4<<20) }

// Used returns how much of a budget that is not nil is taken.
func (b *Budget) Used() int64 { return b.used.Load() }

// Admit takes size for a new call. It leaves the last quarter of the budget to the
// calls that are under way, so that a busy plugin meets a refusal before it is ended.
func (b *Budget) Admit(size int64) bool { return b == nil || b.takeWithin(size, b.limit-b.limit/4) }

// Take reports false, and takes nothing, if size does not fit.
func (b *Budget) Take(size int64) bool { return b == nil || b.takeWithin(size, b.limit) }

func (b *Budget) takeWithin(size, limit int64) bool {
	for {
		used := b.used.Load()
		if used+size > limit {
			return false
		}
		if b.used.CompareAndSwap(used, used+size) {
			return true
		}
	}
}

// Give returns what was taken.
func (b *Budget) Give(size int64) {
	if b != nil {
		b.used.Add(-size)
	}
}

// Exceeded returns the error for something that does not fit.
func (b *Budget) Exceeded(what string) error {
	return fmt.Errorf("%s would exceed the host's memory budget of %s for this plugin%s", what, Format(b.limit), remedy)
}

// IsExceeded reports whether an error's text is from [Budget.Exceeded]. gRPC keeps only the text of a codec's error.
func IsExceeded(text string) bool { return strings.HasSuffix(text, remedy) }

// Format formats a number of bytes.
func Format(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%d KiB", bytes>>10)
	}
	return fmt.Sprintf("%d MiB", bytes>>20)
}
