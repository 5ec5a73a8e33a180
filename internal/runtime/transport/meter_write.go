package transport

import (
	"encoding/binary"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// messageHeaderSize is the flag and the length that gRPC puts before each message.
const messageHeaderSize = 5

// records follows a stream of bytes in which each record is a header and a body, however writes divide that stream.
type records struct {
	header [frameHeaderSize]byte
	have   int
	// left is what remains of the body once the header is whole.
	left int
}

// scan calls body with each piece of a body, and end after each record. length reads a body's size from its header.
func (r *records) scan(p []byte, headerSize int, length func(header []byte) int, body func([]byte), end func()) {
	for len(p) > 0 {
		if r.have < headerSize {
			n := copy(r.header[r.have:headerSize], p)
			if r.have, p = r.have+n, p[n:]; r.have < headerSize {
				return
			}
			r.left = length(r.header[:])
		}
		n := min(r.left, len(p))
		body(p[:n])
		if r.left, p = r.left-n, p[n:]; r.left == 0 {
			end()
			r.have = 0
		}
	}
}

func frameLength(header []byte) int    { return int(binary.BigEndian.Uint32(header) >> 8) }
func frameStream(header []byte) uint32 { return binary.BigEndian.Uint32(header[5:]) &^ (1 << 31) }
func messageLength(header []byte) int  { return int(binary.BigEndian.Uint32(header[1:])) }

// replies is what a stream has yet to send.
type replies struct {
	outbox   *memory.Outbox
	messages records
}

// Write takes each reply out of its outbox as the reply's last byte leaves. gRPC writes from one goroutine at a time.
func (m *meter) Write(p []byte) (int, error) {
	header := m.written.header[:]
	m.written.scan(p, frameHeaderSize, frameLength, func(data []byte) {
		if stream, ok := m.replies.Load(frameStream(header)); ok && header[3] == frameData {
			r := stream.(*replies)
			r.messages.scan(data, messageHeaderSize, messageLength, func([]byte) {}, r.outbox.Sent)
		}
	}, func() {
		if header[3] == frameReset || header[3] == frameHeaders && header[4]&flagEndStream != 0 {
			m.closeOutbox(frameStream(header))
		}
	})
	return m.Conn.Write(p)
}

func (m *meter) closeOutbox(stream uint32) {
	if r, ok := m.replies.LoadAndDelete(stream); ok {
		r.(*replies).outbox.Close()
	}
}

// Close returns the share of the replies that will now never be sent.
func (m *meter) Close() error {
	m.closed.Store(true)
	for stream := range m.replies.Range {
		m.closeOutbox(stream.(uint32))
	}
	return m.Conn.Close()
}

// openOutbox must not leave an outbox open on a connection that has closed meanwhile.
func (m *meter) openOutbox(stream uint32) *memory.Outbox {
	outbox := m.budget.NewOutbox()
	if m.replies.Store(stream, &replies{outbox: outbox}); m.closed.Load() {
		m.closeOutbox(stream)
	}
	return outbox
}
