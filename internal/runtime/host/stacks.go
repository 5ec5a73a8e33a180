package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/plaintext"
	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

const (
	maxStacks = 4 << 20
	// stacksWait bounds the wait for a process, and busyWait that for a process with another way to answer.
	stacksWait = 10 * time.Second
	busyWait   = 500 * time.Millisecond
)

// Stacks returns the stacks of each live process that gives them, and the errors of the others.
func (p *Plugin) Stacks(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stacksWait)
	defer cancel()
	sessions := p.live.reached()
	slices.SortFunc(sessions, func(a, b *Session) int { return cmp.Compare(a.PID(), b.PID()) })
	texts, errs := make([]string, len(sessions)), make([]error, len(sessions))
	var asking sync.WaitGroup
	for i, s := range sessions {
		asking.Go(func() { texts[i], errs[i] = s.stacks(ctx) })
	}
	asking.Wait()
	return strings.Join(texts, ""), errors.Join(errs...)
}

func (s *Session) stacks(ctx context.Context) (string, error) {
	who := fmt.Sprintf("%s, process %d", s.side, s.PID())
	raw, err := s.askForStacks(ctx)
	switch {
	case status.Code(err) == codes.Unimplemented && s.link.Hello() == nil:
		return "", fault.Unsupported("%s cannot show its stacks, since it is not served by goplugin", who)
	case status.Code(err) == codes.Unimplemented:
		return "", fault.Unsupported("%s cannot show its stacks; build it with a later goplugin", who)
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("%s did not give its stacks, so it may be frozen or in native code: %w", who, ctx.Err())
	case err != nil:
		return "", fmt.Errorf("%s did not give its stacks: %w", who, plaintext.Error(err))
	}
	// The indent keeps a plugin from forging another's heading.
	var text strings.Builder
	text.WriteString(who + ":\n")
	for line := range strings.Lines(string(raw)) {
		text.WriteString("\t" + plaintext.Line(strings.TrimRight(line, "\r\n")) + "\n")
	}
	return text.String(), nil
}

func (s *Session) askForStacks(ctx context.Context) ([]byte, error) {
	address, soon := s.link.Hello().GetStacksAddress(), ctx
	if address != nil {
		var cancel context.CancelFunc
		soon, cancel = context.WithTimeout(ctx, busyWait)
		defer cancel()
	}
	reply := new(wire.Stacks)
	size := min(maxStacks, s.link.Params().Transport.MaxReply()/2)
	err := s.link.Control(soon, wire.MethodStacks, &wire.StacksRequest{Size: uint32(size)}, reply)
	if err != nil && address != nil {
		return s.readStacks(ctx, address)
	}
	return reply.GetText(), err
}

func (s *Session) readStacks(ctx context.Context, address *wire.Address) ([]byte, error) {
	if err := handshake.CheckLocal(address.GetNetwork(), address.GetAddress()); err != nil {
		return nil, err
	}
	config := s.link.Params().Transport
	raw, err := config.Connect(ctx, address.GetNetwork(), address.GetAddress())
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = raw.Close() } // The connection is only read.
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	return io.ReadAll(io.LimitReader(config.SecureClient(raw), maxStacks))
}
