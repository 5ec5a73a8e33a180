package hashicorp

import (
	"bytes"
	"io"
	"sync"
)

// maxBacklog is how much a plugin may print on stderr before its handshake, with none of it left out.
const maxBacklog = 16 << 20

// backlog is a pipe to go-plugin, which begins to read only when the start has succeeded.
type backlog struct {
	from *io.PipeReader
	to   *io.PipeWriter

	mu     sync.Mutex
	early  []byte
	cut    bool
	opened bool
}

func newBacklog() *backlog {
	b := new(backlog)
	b.from, b.to = io.Pipe()
	return b
}

func (b *backlog) Write(p []byte) (int, error) {
	if b.keep(p) {
		return len(p), nil
	}
	return b.to.Write(p)
}

// keep reports false once there is a reader.
func (b *backlog) keep(p []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.opened:
		return false
	case b.cut:
	case len(b.early)+len(p) > maxBacklog:
		b.early, b.cut = append(b.early, "\n[WARN] the rest of the output before the handshake is left out\n"...), true
	default:
		b.early = append(b.early, p...)
	}
	return true
}

// open makes later writes wait for the reader.
func (b *backlog) open() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opened = true
}

// reader may be called once, after open.
func (b *backlog) reader() io.ReadCloser {
	b.mu.Lock()
	defer b.mu.Unlock()
	early := bytes.NewReader(b.early)
	b.early = nil
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(early, b.from), b.from}
}

func (b *backlog) close() { _ = b.to.Close() } // It never fails.
