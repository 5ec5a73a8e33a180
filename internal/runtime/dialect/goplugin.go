package dialect

import (
	"context"
	"path/filepath"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/private"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// DefaultCookieKey is the cookie's variable unless a .proto file or a generator parameter names another.
const DefaultCookieKey = "GOPLUGIN_COOKIE"

func init() { register(goplugin{}) }

// goplugin is the default dialect: hashicorp/go-plugin's protocol, with attach details in a file.
type goplugin struct{ hashicorp }

func (d goplugin) Traits() Traits {
	traits := d.hashicorp.Traits()
	traits.AttachVariables = []string{attach.Env}
	return traits
}

func (goplugin) AttachVariable(Program) string { return attach.Env }

func (goplugin) FindRunning(value, name string, _ Protocol) (attach.Details, error) {
	return attach.FromFiles(value, name)
}

// AnnounceWaiting writes the details to a file, which keeps the host's key off the terminal.
func (goplugin) AnnounceWaiting(details attach.Details, dir string) (Waiting, error) {
	text, err := details.Encode()
	if err != nil {
		return Waiting{}, err
	}
	path := filepath.Join(dir, "attach.json")
	return Waiting{Value: path}, private.WriteFile(path, []byte(text+"\n"))
}

// The functions below are goplugin's extensions. They ride on any dialect, and a foreign peer ignores them.

// Extend returns the variables that tell a plugin that its host will call Hello.
// A maxMessage of 0 leaves the message limit to the plugin.
func Extend(o Offer, maxMessage int) []string {
	env := []string{handshake.EnvHost + "=" + handshake.HostToken(o.certificatePEM(), o.HostAddress)}
	if maxMessage > 0 {
		env = append(env, handshake.EnvMaxMessage+"="+strconv.Itoa(maxMessage))
	}
	return env
}

// IsExtended reports whether the host that started a plugin used [Extend] for this very launch.
func IsExtended(launch Launch, invitation Invitation) bool {
	return launch.Getenv(handshake.EnvHost) == handshake.HostToken(launch.Getenv(handshake.EnvClientCert), invitation.HostAddress)
}

// Greet makes a host's first call. A foreign plugin gives no reply and no error.
func Greet(ctx context.Context, plugin Plugin, host *wire.Hello) (*wire.Hello, error) {
	reply := new(wire.Hello)
	switch err := plugin.Call(ctx, wire.MethodHello, host, reply); {
	case status.Code(err) == codes.Unimplemented:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return reply, nil
}
