//go:build linux && (amd64 || arm64)

package sandbox_test

import (
	"context"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/runtime/lane"
	"github.com/goplugin/goplugin/internal/runtime/wire"
	"github.com/goplugin/goplugin/internal/testplugin/probev1"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/sandbox"
)

const (
	probeDoMethod = "/probe.v1.Probe/Do"
	// falseOfferID is the number of the false offer that a plugin makes to its host's broker.
	falseOfferID = 1
)

func init() {
	roles["false-offers"] = serveFalseOffers
	// Only gRPC's own streams have a compressor, which is the documented difference between the two carriers.
	questions["carrier"] = func(ctx context.Context, _ *probev1.Message) (string, error) {
		if grpc.SetSendCompressor(ctx, "identity") == nil {
			return "gRPC", nil
		}
		return "lane", nil
	}
}

// serveFalseOffers makes an honest handshake, and then offers the address in its arguments for lanes and to the broker.
// It answers every call with the number of lane offers that it has made.
func serveFalseOffers() {
	network, address := addressToLieAbout()
	server, healthServer := grpc.NewServer(), health.NewServer()
	healthServer.SetServingStatus(wire.HealthService, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(server, healthServer)
	wire.RegisterUnary(server, wire.MethodHello, wire.Unary(wire.MethodHello, func(context.Context, *wire.Hello) (*wire.Hello, error) {
		service := &wire.Service{Name: probev1plugin.ProbeSpec.Service, Methods: []string{"Do"}}
		return &wire.Hello{Services: []*wire.Service{service}, LaneVersions: lane.Versions()}, nil
	}))
	var laneOffers atomic.Int32
	wire.RegisterUnary(server, probeDoMethod, wire.Unary(probeDoMethod, func(context.Context, *probev1.Message) (*probev1.Message, error) {
		return &probev1.Message{Text: strconv.Itoa(int(laneOffers.Load()))}, nil
	}))
	offer := func(stream grpc.ServerStream, message any) error {
		err := stream.SendMsg(message)
		<-stream.Context().Done()
		return err
	}
	wire.RegisterStream(server, wire.MethodLanes, func(stream grpc.ServerStream) error {
		laneOffers.Add(1)
		return offer(stream, &wire.LaneOffer{Address: &wire.Address{Network: network, Address: address}, MaxMessageSize: 1 << 20})
	})
	wire.RegisterStream(server, wire.MethodBroker, func(stream grpc.ServerStream) error {
		return offer(stream, &wire.BrokerOffer{ServiceId: falseOfferID, Network: network, Address: address})
	})
	listener, err := net.Listen("unix", os.ExpandEnv("$PLUGIN_UNIX_SOCKET_DIR/honest"))
	if err != nil {
		panic(err)
	}
	announceListener("unix", listener.Addr().String())
	panic(server.Serve(listener))
}

// callUntil repeats an action until its answer is accepted. A host opens a lane only after a number of calls, and in the background.
func (r *running) callUntil(t *testing.T, event, op string, accept func(answer string) bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		answer, err := r.do(op, "", 0)
		if must(t, err); accept(answer) {
			return
		}
	}
	t.Fatalf("after %v of calls, it is still not true that %s", patience, event)
}

func TestLaneCarriesCallsIntoTheSandbox(t *testing.T) {
	r := launch(t, confined(t, sandbox.Policy{}))
	r.expect(t, "carrier", "", "gRPC") // No lane is open yet, so this shows that the plugin can tell the carriers apart.
	r.callUntil(t, "a lane has carried a call", "carrier", func(carrier string) bool { return carrier == "lane" })
	r.expectDenied(t, "read", writeFile(t, t.TempDir(), "secret"), 0)
	r.expect(t, "carrier", "", "lane")
	if maps, err := r.do("read", "/proc/self/maps", 0); !strings.Contains(maps, "memfd:goplugin-lane") {
		t.Errorf("the lane is not in shared memory (%v); the plugin has mapped:\n%s", err, maps)
	}
}

func TestFalseOffersAreNotDialled(t *testing.T) {
	// Each function has the host take up an offer, and returns when the host has connected or has given up.
	for kind, takeUp := range map[string]func(*testing.T, *running, foreignAddress) error{"lane": takeUpLaneOffer, "broker": takeUpBrokerOffer} {
		for name := range foreignAddresses(t) {
			t.Run(kind+"/"+name, func(t *testing.T) {
				c := foreignAddresses(t)[name] // Fresh listeners cannot count a connection of an earlier control.
				liar := goplugin.WithLaunchOptions(as("false-offers"), goplugin.WithArgs(c.args...),
					goplugin.WithInsecurePlaintext(), goplugin.WithGracePeriod(0))
				err := takeUp(t, launch(t, liar, confined(t, sandbox.Policy{})), c)
				if len(c.accepted) > 0 {
					t.Fatal("the host connected for a confined plugin")
				}
				if kind == "broker" { // No caller sees a lane's error, because gRPC carries the calls instead.
					expectError(t, err, c.want)
				}
				if err = takeUp(t, launch(t, liar), c); len(c.accepted) == 0 {
					t.Errorf("the host did not connect for the unconfined control: %v", err)
				}
			})
		}
	}
}

func takeUpLaneOffer(t *testing.T, r *running, c foreignAddress) error {
	t.Helper()
	// The host asks for a second offer only after the first has failed.
	r.callUntil(t, "the host has tried the lane offer", "", func(offers string) bool {
		count, err := strconv.Atoi(offers)
		must(t, err)
		return count > 1 || len(c.accepted) > 0
	})
	return nil
}

func takeUpBrokerOffer(t *testing.T, r *running, _ foreignAddress) error {
	t.Helper()
	conn, closer, err := goplugin.BrokerDial(t.Context(), r.Plugin, falseOfferID)
	if err != nil {
		return err
	}
	defer func() { must(t, closer.Close()) }()
	return conn.Invoke(t.Context(), probeDoMethod, new(probev1.Message), new(probev1.Message))
}
