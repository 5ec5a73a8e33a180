// Package service implements Peer and checks its clients, for the host and the plugin alike.
package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"example.com/user/gen/compatv1"
	"example.com/user/gen/compatv1/compatv1plugin"
	"github.com/goplugin/goplugin"
)

// Text is the message of most calls.
type Text = compatv1.Text

var (
	// ErrMissing crosses the connection as a sentinel.
	ErrMissing = errors.New("missing")
	// Sentinels is an option for both sides.
	Sentinels = goplugin.Sentinels{"compat.missing": ErrMissing}
)

// Peer implements the service. compat.proto says what each method does.
type Peer struct {
	Name string

	mu      sync.Mutex
	written strings.Builder
}

func (p *Peer) Identify(ctx context.Context, req *Text) (*compatv1.Identity, error) {
	_, hasDeadline := ctx.Deadline()
	return &compatv1.Identity{
		Name: p.Name, Pid: int64(os.Getpid()), HasDeadline: hasDeadline,
		Text: req.GetValue(), Tags: metadata.ValueFromIncomingContext(ctx, "tag"),
		// This is the documented difference between the paths: only gRPC's own streams have a compressor.
		OnLane: grpc.SetSendCompressor(ctx, "identity") != nil,
	}, grpc.SetTrailer(ctx, metadata.Pairs("answered-by", p.Name))
}

func (*Peer) Split(_ context.Context, req *Text, send func(*Text) error) error {
	for word := range strings.FieldsSeq(req.GetValue()) {
		if err := send(&Text{Value: word}); err != nil {
			return err
		}
	}
	return nil
}

func (*Peer) Join(_ context.Context, recv func() (*Text, error)) (*Text, error) {
	joined := new(Text)
	err := each(recv, func(text *Text) error {
		joined.Value += text.GetValue()
		return nil
	})
	return joined, err
}

func (*Peer) Upper(_ context.Context, recv func() (*Text, error), send func(*Text) error) error {
	return each(recv, func(text *Text) error { return send(&Text{Value: strings.ToUpper(text.GetValue())}) })
}

func each(recv func() (*Text, error), use func(*Text) error) error {
	for {
		text, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(text)
		}
		if err != nil {
			return err
		}
	}
}

func (*Peer) Fail(_ context.Context, req *Text) (*Text, error) {
	switch req.GetValue() {
	case "sentinel":
		return nil, fmt.Errorf("look up the key: %w", ErrMissing)
	case "unsupported":
		return nil, errors.ErrUnsupported
	case "panic":
		panic("a bug")
	case "exit":
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(3)
	}
	return nil, status.Error(codes.NotFound, "no such key")
}

func (*Peer) Wait(ctx context.Context, _ *Text) (*Text, error) {
	notes := context.WithoutCancel(ctx) // The host may cancel the call before the first note has returned.
	if err := Note(notes, "waiting"); err != nil {
		return nil, err
	}
	<-ctx.Done()
	return nil, errors.Join(ctx.Err(), Note(notes, "cancelled"))
}

// Note writes to the host's journal.
func Note(ctx context.Context, text string) error {
	journal, err := compatv1plugin.DispenseJournal(goplugin.Host(ctx))
	if err == nil {
		_, err = journal.Note(ctx, &Text{Value: text})
	}
	return err
}

func (*Peer) CheckCaller(ctx context.Context, _ *Text) (*Text, error) {
	caller, err := compatv1plugin.DispensePeer(goplugin.Caller(ctx))
	if err != nil {
		return nil, err
	}
	identity, err := caller.Identify(ctx, new(Text))
	return &Text{Value: identity.GetName()}, errors.Join(err, CheckStreams(ctx, caller), CheckErrors(ctx, caller), checkHostPanic(ctx, caller))
}

func (*Peer) Use(ctx context.Context, handles *compatv1.Handles) (*Text, error) {
	name, err := UseHandles(ctx, goplugin.Caller(ctx), handles)
	return &Text{Value: name}, err
}

func (p *Peer) Share(ctx context.Context, req *Text) (*compatv1.Handles, error) {
	return p.ShareHandles(context.WithoutCancel(ctx), goplugin.Caller(ctx), req.GetValue())
}

func (p *Peer) Written(context.Context, *Text) (*Text, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &Text{Value: p.written.String()}, nil
}

// Write receives the data of the writer that [Peer.ShareHandles] shares.
func (p *Peer) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.written.Write(data)
}

// ShareHandles shares a reader of text, a writer into p, and a service that has text as its name.
func (p *Peer) ShareHandles(scope context.Context, to goplugin.Peer, text string) (*compatv1.Handles, error) {
	reader, _, readerErr := goplugin.ShareReader(scope, to, strings.NewReader(text))
	writer, _, writerErr := goplugin.ShareWriter(scope, to, p)
	service, _, serviceErr := goplugin.ShareService(scope, to, compatv1plugin.BindPeer(&Peer{Name: text}))
	return &compatv1.Handles{Reader: reader, Writer: writer, Service: service}, errors.Join(readerErr, writerErr, serviceErr)
}

// UseHandles copies the reader to the writer, and returns the name of the service.
func UseHandles(ctx context.Context, from goplugin.Peer, handles *compatv1.Handles) (string, error) {
	reader, readerErr := goplugin.OpenReader(ctx, from, handles.GetReader())
	writer, writerErr := goplugin.OpenWriter(ctx, from, handles.GetWriter())
	service, closer, serviceErr := goplugin.OpenService(from, compatv1plugin.PeerSpec, handles.GetService())
	if err := errors.Join(readerErr, writerErr, serviceErr); err != nil {
		return "", err
	}
	_, copyErr := io.Copy(writer, reader)
	identity, err := service.Identify(ctx, new(Text))
	return identity.GetName(), errors.Join(copyErr, err, CheckStreams(ctx, service), reader.Close(), writer.Close(), closer.Close())
}
