package interop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/goplugin/goplugin"
	echov1 "github.com/goplugin/goplugin/interop/gen/echo/v1"
	"github.com/goplugin/goplugin/interop/gen/echo/v1/echov1plugin"
	"github.com/goplugin/goplugin/interop/internal/harness"
)

// echoAt is the protocol of Echo at any version.
func echoAt(version int) goplugin.Protocol {
	protocol := echov1plugin.EchoSpec.Protocol
	protocol.Version = version
	return protocol
}

// op is a behaviour of Echo.Say, which a request chooses by name.
type op func(context.Context, *echov1.Note) (*echov1.Note, error)

// echo is the service of every test plugin and host, on either library.
type echo struct {
	name string
	// ops holds the behaviours that differ between goplugin and hashicorp/go-plugin.
	ops map[string]op
}

func (e echo) Say(ctx context.Context, note *echov1.Note) (*echov1.Note, error) {
	text, err := note.GetText(), error(nil)
	switch note.GetOp() {
	case "":
	case "name":
		text = e.name
	case "pid":
		text = strconv.Itoa(os.Getpid())
	case "security":
		text = security(ctx)
	case "stdout":
		_, err = fmt.Println(text)
		text = ""
	case "stderr":
		_, err = fmt.Fprintln(os.Stderr, text)
	case "fork":
		err = exec.Command("sleep", "120").Start()
	case "crash":
		go func() { panic(text) }()
		select {}
	default:
		return e.ops[note.GetOp()](ctx, note)
	}
	return &echov1.Note{Text: text}, err
}

// security says how the caller was authenticated.
func security(ctx context.Context) string {
	caller, _ := peer.FromContext(ctx)
	info, ok := caller.AuthInfo.(credentials.TLSInfo)
	switch {
	case !ok:
		return "plaintext"
	case len(info.State.PeerCertificates) == 0:
		return "TLS"
	}
	return "mutual TLS"
}

func (echo) Split(_ context.Context, note *echov1.Note, send func(*echov1.Note) error) error {
	for word := range strings.FieldsSeq(note.GetText()) {
		if err := send(&echov1.Note{Text: word}); err != nil {
			return err
		}
	}
	return nil
}

func (e echo) Join(ctx context.Context, recv func() (*echov1.Note, error)) (*echov1.Note, error) {
	var words notes
	err := e.Chat(ctx, recv, words.send)
	return &echov1.Note{Text: strings.Join(words, " ")}, err
}

func (echo) Chat(_ context.Context, recv func() (*echov1.Note, error), send func(*echov1.Note) error) error {
	for {
		note, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(note); err != nil {
			return err
		}
	}
}

// notes is either end of a stream.
type notes []string

func (n *notes) send(note *echov1.Note) error {
	*n = append(*n, note.GetText())
	return nil
}

func (n *notes) recv() (*echov1.Note, error) {
	if len(*n) == 0 {
		return nil, io.EOF
	}
	note := &echov1.Note{Text: (*n)[0]}
	*n = (*n)[1:]
	return note, nil
}

// say runs an op, which must succeed.
func say(t *testing.T, client echov1plugin.Echo, op, text string) string {
	t.Helper()
	reply, err := client.Say(t.Context(), &echov1.Note{Op: op, Text: text})
	harness.Must(t, err)
	return reply.GetText()
}

// checkEveryKind makes a call of each kind.
func checkEveryKind(t *testing.T, client echov1plugin.Echo) {
	t.Helper()
	harness.Equal(t, "Say", say(t, client, "", "hello"), "hello")

	var words, echoed notes
	harness.Must(t, client.Split(t.Context(), &echov1.Note{Text: "a b c"}, words.send))
	harness.Equal(t, "Split", strings.Join(words, ","), "a,b,c")

	joined, err := client.Join(t.Context(), words.recv)
	harness.Must(t, err)
	harness.Equal(t, "Join", joined.GetText(), "a b c")

	harness.Must(t, client.Chat(t.Context(), (&notes{"x", "y"}).recv, echoed.send))
	harness.Equal(t, "Chat", strings.Join(echoed, ","), "x,y")
}
