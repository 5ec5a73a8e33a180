package transport

import (
	"fmt"
	"io"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
)

// sizeRemedy ends every error about the size of a message. The default budget follows the limit.
const sizeRemedy = "; raise the limit with goplugin.WithMaxMessageSize " +
	"(and goplugin.WithMemoryBudget, if the host sets that), or stream the data"

// fieldCost is what HTTP/2 reckons a header field to cost beside its text.
const fieldCost = 32

// MaxReply is the limit on a reply. A reply that is larger than the budget is never read.
func (c Config) MaxReply() int {
	if c.Budget == nil {
		return c.MaxMessage
	}
	return int(min(int64(c.MaxMessage), c.Budget.Limit()))
}

// MaxRequest is the limit on a request. No call on its own may overrun the budget, and a request
// counts twice while it is decoded.
func (c Config) MaxRequest() int {
	if c.Budget == nil {
		return c.MaxMessage
	}
	return int(min(int64(c.MaxMessage), c.Budget.Limit()/2))
}

// TooLarge returns the error for a message that is over a limit.
func TooLarge(size int64, limit int) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %d%s", size, limit, sizeRemedy)
}

// MetadataSize returns about what metadata takes in memory, and in HTTP/2's count of a header.
func MetadataSize(md metadata.MD) int {
	size := 0
	for key, values := range md {
		for _, value := range values {
			size += len(key) + len(value) + fieldCost
		}
	}
	return size
}

// decompressor inflates one request at a time. A request may grow a thousandfold, and the budget
// sees that growth only when the request is decoded.
type decompressor struct {
	compressor encoding.Compressor
	limit      int
	mu         sync.Mutex
}

func (d *decompressor) Type() string { return d.compressor.Name() }

func (d *decompressor) Do(compressed io.Reader) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	inflated, err := d.compressor.Decompress(compressed)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(inflated, int64(d.limit)+1)) // gRPC refuses what is over the limit.
}
