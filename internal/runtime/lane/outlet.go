package lane

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/codec"
	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/shm"
	"github.com/goplugin/goplugin/internal/runtime/transport"
)

var errEnded = errors.New("this side has ended the call")

// frame is a frame that has yet to be encoded.
type frame struct {
	flags flags
	// head may be nil.
	head    proto.Message
	message any
	// blocking lets the sender wait for the connection. That spares a goroutine, and is safe only
	// if the other side is reading, or the sender has nothing left to do.
	blocking bool
}

// outlet writes the frames of one lane.
//
// On gRPC a stream's sender can run ahead of its receiver by a window, and programs rely on that,
// as when they send many requests before they read a response. So a frame that the connection might
// not take at once joins a backlog. A goroutine writes the backlog, many frames at a time.
type outlet struct {
	conn io.Writer
	// shared is nil if the frames go through the socket.
	shared  *shm.Conn
	codec   codec.Codec
	maxBody int
	// window is the size from which a sender waits for the backlog.
	window int
	// budget, unless it is nil, is charged for the backlog.
	budget *memory.Budget

	mu      sync.Mutex
	changed sync.Cond
	// call numbers the call that may send. It is 0 once that call has sent its end.
	call    uint64
	scratch []byte
	backlog backlog
	// unwritten counts the backlog, and what has been taken from it to be written. A goroutine is
	// writing for as long as this is not 0.
	unwritten int
	// err is the connection's first error.
	err error
}

func newOutlet(conn io.Writer, maxBody int, codec codec.Codec) *outlet {
	o := &outlet{conn: conn, codec: codec, maxBody: maxBody, window: transport.StreamWindow}
	o.shared, _ = conn.(*shm.Conn)
	o.changed.L = &o.mu
	o.scratch = make([]byte, 0, smallFrame)
	return o
}

// open lets a call send, until its end.
func (o *outlet) open(call uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.call = call
}

// send returns the size of the frame's message. It sends nothing if it returns a [callError]. A
// frame with no message never waits for the window.
func (o *outlet) send(call uint64, f frame) (size int, _ error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.call == call && o.unwritten >= o.window && f.flags == withMessage {
		o.changed.Wait()
	}
	if o.call != call {
		return 0, errEnded
	}
	start, rest, size, err := o.encode(f)
	if err != nil {
		return 0, err
	}
	defer rest.Free()
	if f.flags&withEnd != 0 {
		o.call = 0
		o.changed.Broadcast()
	}
	o.write(start, rest, f)
	return size, o.err
}

// encode returns the start of a frame, which is valid until the next frame, and the rest of it.
func (o *outlet) encode(f frame) (start []byte, rest mem.BufferSlice, size int, err error) {
	start = o.scratch[:prefixSize]
	if f.head != nil {
		start, err = proto.MarshalOptions{}.MarshalAppend(start, f.head)
	}
	headEnd := len(start)
	if prepared, ok := f.message.(*grpc.PreparedMsg); ok && err == nil {
		rest, err = transport.Prepared(prepared)
	} else if f.flags&withMessage != 0 && err == nil {
		start, rest, err = o.codec.MarshalAppend(start, f.message)
	}
	if err != nil {
		return nil, nil, 0, codecError("cannot encode the message", err)
	}
	size = len(start) - headEnd + rest.Len()
	if size > o.maxBody {
		rest.Free()
		return nil, nil, 0, exhausted(transport.TooLarge(int64(size), o.maxBody))
	}
	start[0] = byte(f.flags)
	binary.BigEndian.PutUint32(start[1:], uint32(headEnd-prefixSize))
	binary.BigEndian.PutUint32(start[5:], uint32(size))
	return start, rest, size, nil
}

// write passes a frame to the connection or to the backlog.
func (o *outlet) write(start []byte, rest mem.BufferSlice, f frame) {
	if o.err != nil {
		return
	}
	size := len(start) + rest.Len()
	idle := o.unwritten == 0
	if idle && (f.blocking || o.shared != nil && o.shared.Takes(size)) {
		o.err = o.writeNow(start, rest, f.blocking || f.flags&withEnd != 0)
		return
	}
	// The budget has admitted the message when it was encoded, and will refuse the next if it is full.
	o.budget.Charge(backlogCost(size))
	o.backlog.add(start, rest)
	o.unwritten += size
	if idle {
		go o.flush()
	}
}

// writeNow writes a frame. With last, no other frame is about to follow.
func (o *outlet) writeNow(start []byte, rest mem.BufferSlice, last bool) error {
	for _, part := range rest {
		err := o.writePart(start, false)
		if err != nil {
			return err
		}
		start = part.ReadOnlyData()
	}
	return o.writePart(start, last)
}

func (o *outlet) writePart(part []byte, last bool) (err error) {
	if o.shared != nil && !last {
		_, err = o.shared.Append(part)
	} else {
		_, err = o.conn.Write(part)
	}
	return err
}

// flush writes the backlog until none is left. After an error it discards the backlog.
func (o *outlet) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unwritten > 0 {
		part, err := o.backlog.take(), o.err
		size, last := part.Len(), o.call == 0 && o.backlog.isEmpty()
		o.mu.Unlock()
		if err == nil {
			err = o.writePart(part.ReadOnlyData(), last)
		}
		part.Free()
		o.budget.Give(backlogCost(size))
		o.mu.Lock()
		o.err = err
		o.unwritten -= size
		// Waking a sender for each part would make the two goroutines take turns at every part.
		if o.unwritten < o.window/2 {
			o.changed.Broadcast()
		}
	}
}

// isIdle reports whether every frame has been written.
func (o *outlet) isIdle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unwritten == 0 && o.err == nil
}

// drain waits until every frame has been written, or the connection has failed.
func (o *outlet) drain() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.awaitIdle()
	return o.err
}

func (o *outlet) awaitIdle() {
	for o.unwritten > 0 {
		o.changed.Wait()
	}
}
