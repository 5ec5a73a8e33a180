package transport

import (
	"errors"
	"net"
	"slices"
	"sync"
)

const (
	// tlsRecord is the most that TLS puts in one record, and so in one write.
	tlsRecord = 16 << 10
	batchSize = 128 << 10
)

// batchBuffer has room for the records' overhead.
type batchBuffer [batchSize + batchSize/16]byte

var batches = sync.Pool{New: func() any { return new(batchBuffer) }}

// aboveTLS makes a large write cost one system call for each batch, and not one
// for each TLS record. It takes one writer at a time.
type aboveTLS struct {
	net.Conn
	below *belowTLS
}

func (c *aboveTLS) Write(p []byte) (total int, err error) {
	if len(p) <= tlsRecord {
		return c.Conn.Write(p)
	}
	buf := batches.Get().(*batchBuffer)
	defer batches.Put(buf)
	for chunk := range slices.Chunk(p, batchSize) {
		c.below.begin(buf[:0])
		_, err := c.Conn.Write(chunk)
		err = errors.Join(err, c.below.flush())
		if err != nil {
			return total, err
		}
		total += len(chunk)
	}
	return total, nil
}

// belowTLS collects records. The lock orders them with those that TLS writes by itself, such as
// alerts.
type belowTLS struct {
	net.Conn
	mu    sync.Mutex
	batch []byte
}

func (c *belowTLS) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batch == nil {
		return c.Conn.Write(p)
	}
	c.batch = append(c.batch, p...)
	return len(p), nil
}

func (c *belowTLS) begin(buf []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batch = buf
}

func (c *belowTLS) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.Conn.Write(c.batch)
	c.batch = nil
	return err
}
