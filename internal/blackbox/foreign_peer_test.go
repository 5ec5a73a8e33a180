//go:build unix

package blackbox_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/attach"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

var pulumiProtocol = goplugin.Protocol{Family: "pulumi", Version: 1, Preset: goplugin.PresetPulumi}

func init() {
	programs["pulumi"] = func() { goplugin.Serve(probev1plugin.BindProbe(newProbe()).At(pulumiProtocol)) }
	moreTraits["start-panics"] = func(*probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{goplugin.OnStart(func(context.Context) error { panic("hook bug") })}
	}
}

// dialPlainly connects as a peer that is not built with goplugin does.
func (r *rig) dialPlainly(address string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	r.ok(err)
	r.Cleanup(func() { r.ok(conn.Close()) })
	return conn
}

// The test reads the limit that each side states, since messages of this size would cost it gigabytes.
func TestPulumiPresetHasPulumisMessageLimit(t *testing.T) {
	const want = 400 << 20
	r := newRig(t)
	plugin, err := goplugin.Launch(r.ctx, r.script(`echo "limit $GOPLUGIN_MAX_MESSAGE_SIZE" >&2; exec "$SELF" "$@"`),
		r.options("pulumi", []goplugin.LaunchOption{goplugin.Accept(pulumiProtocol)})...)
	r.ok(err)
	r.logs.await(r, "limit "+strconv.Itoa(want))
	r.ok(plugin.Close())

	cmd := exec.Command(self())
	cmd.Env = append(os.Environ(), modeVariable+"=pulumi")
	stdout, err := cmd.StdoutPipe()
	r.ok(err)
	r.ok(cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	port, err := bufio.NewReader(stdout).ReadString('\n')
	r.ok(err)
	address, hello := "127.0.0.1:"+strings.TrimSpace(port), new(wire.Hello)
	r.ok(r.dialPlainly(address).Invoke(r.ctx, wire.MethodHello, &wire.Hello{Address: &wire.Address{Network: "tcp", Address: address}}, hello))
	equal(r, hello.GetMaxMessageSize(), want)
}

func TestStartHooksStackReachesAForeignHost(t *testing.T) {
	r := newRig(t)
	protocol := probev1plugin.ProbeSpec.Protocol
	cmd := exec.Command(self())
	cmd.Env = append(os.Environ(), modeVariable+"=start-panics", protocol.CookieKey+"="+protocol.CookieValue)
	out, err := cmd.CombinedOutput()
	r.says(err, "exit status 1")
	r.contains(string(out), "hook bug")
	r.contains(string(out), "foreign_peer_test.go")
}

func TestHostLogsAPanicThatAForeignPluginCaused(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("foreign", goplugin.WithInsecurePlaintext(), goplugin.WithHostServices(probev1plugin.BindProbe(newProbe())))
	conn, err := grpc.NewClient("unix:"+goplugin.HostAddress(plugin), grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.ok(err)
	defer func() { r.ok(conn.Close()) }()
	r.says(conn.Invoke(r.ctx, "/probe.v1.Probe/Do", &message{Op: "panic"}, new(emptypb.Empty)), "the call failed")
	r.contains(r.logs.await(r, "a host service panicked"), "misbehave")
}

func TestOurOwnPeersStayOnTLS13(t *testing.T) {
	r := newRig(t)
	_, plugin := r.launch("", goplugin.WithOutliveHost())
	text, err := plugin.AttachDetails()
	r.ok(err)
	details, err := attach.Decode(text)
	r.ok(err)
	host, err := details.TLS.Host()
	r.ok(err)
	dial := func(version uint16) error {
		config := host.Config(func() []byte { return details.TLS.PluginCertificate })
		config.MinVersion, config.MaxVersion, config.NextProtos = version, version, []string{"h2"}
		conn, err := tls.Dial(details.Network, details.Address, config)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	r.ok(dial(tls.VersionTLS13))
	r.says(dial(tls.VersionTLS12), "protocol version not supported")
}
