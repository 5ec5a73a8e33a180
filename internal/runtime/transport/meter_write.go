package transport

import (
	"encoding/binary"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// messageHeaderSize is the flag and the length that gRPC puts before each message.
const messageHeaderSize = 5

// records follows a stream of bytes in which each record is a header and a body, however writes
// divide that stream.
type records struct {
	header [frameHeaderSize]byte
	have   int
	// left is what remains of the body once the header is whole.
	left int
}

// scan calls body with each piece of a body, and end after each record. length reads a body's size
// from its header.
func (r *records) scan(p []byte, headerSize int, length func(header []byte) int, body func([]byte), end func()) {
	for len(p) > 0 {
		if r.have < headerSize {
			n := copy(r.header[r.have:headerSize], p)
			r.have += n
			p = p[n:]
			if r.have < headerSize {
				return
			}
			r.left = length(r.header[:])
		}
		n := min(r.left, len(p))
		body(p[:n])
		r.left -= n
		p = p[n:]
		if r.left == 0 {
			end()
			r.have = 0
		}
	}
}

func frameLength(header []byte) int    { return int(binary.BigEndian.Uint32(header) >> 8) }
func frameType(header []byte) byte     { return header[3] }
func frameFlags(header []byte) byte    { return header[4] }
func frameStream(header []byte) uint32 { return binary.BigEndian.Uint32(header[5:]) &^ (1 << 31) }
func messageLength(header []byte) int  { return int(binary.BigEndian.Uint32(header[1:])) }

// replies is what a stream has yet to send.
type replies struct {
	outbox   *memory.Outbox
	messages records
}

// Write takes each reply out of its outbox as the reply's last byte leaves. Like any stream of
// frames, the connection has one writer at a time.
func (m *meter) Write(p []byte) (int, error) {
	m.written.scan(p, frameHeaderSize, frameLength, m.wrotePayload, m.wroteFrame)
	return m.Conn.Write(p)
}

func (m *meter) wrotePayload(data []byte) {
	header := m.written.header[:]
	stream, ok := m.replies.Load(frameStream(header))
	if ok && frameType(header) == frameData {
		r := stream.(*replies)
		r.messages.scan(data, messageHeaderSize, messageLength, func([]byte) {}, r.outbox.Sent)
	}
}

func (m *meter) wroteFrame() {
	header := m.written.header[:]
	isTrailer := frameType(header) == frameHeaders && frameFlags(header)&flagEndStream != 0
	if isTrailer || frameType(header) == frameReset {
		m.closeOutbox(frameStream(header))
	}
}

func (m *meter) closeOutbox(stream uint32) {
	r, ok := m.replies.LoadAndDelete(stream)
	if ok {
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
	m.replies.Store(stream, &replies{outbox: outbox})
	if m.closed.Load() {
		m.closeOutbox(stream)
	}
	return outbox
}
