package goplugin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/examples/backup/disk"
	"github.com/goplugin/goplugin/examples/gen/backup/v1/backupv1plugin"
	backupv2 "github.com/goplugin/goplugin/examples/gen/backup/v2"
	"github.com/goplugin/goplugin/examples/gen/backup/v2/backupv2plugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
)

// build compiles one of the example plugins into a new directory.
func build(pkg string) (path string, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	check(exec.Command("go", "build", "-o", dir, "./examples/"+pkg).Run())
	return filepath.Join(dir, filepath.Base(pkg)), func() { check(os.RemoveAll(dir)) }
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	path, remove := build("greeter/plugin")
	defer remove()
	ctx := context.Background()

	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, path)
	check(err)
	defer plugin.Close()
	reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"})
	check(err)
	fmt.Println(reply.GetGreeting())
	// Output: Hello, Ada!
}

func ExampleLaunch() {
	path, remove := build("backup/oldplugin")
	defer remove()
	ctx := context.Background()

	plugin, err := goplugin.Launch(ctx, path, goplugin.Accept(backupv1plugin.StoreSpec, backupv2plugin.StoreSpec))
	check(err)
	defer plugin.Close()
	fmt.Println(plugin.Capabilities().Method("backup.v1.Store", "Delete"))
	_, err = backupv2plugin.DispenseStore(plugin)
	fmt.Println(err)
	// Output:
	// no
	// plugin oldplugin serves backup at version 1, but the host needs version 2; upgrade the plugin
}

func ExampleWithRestart() {
	path, remove := build("greeter/plugin")
	defer remove()
	ctx := context.Background()

	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, path,
		goplugin.WithRestart(goplugin.RestartPolicy{}),
		goplugin.WithHealthCheck(10*time.Second, 5*time.Second),
		goplugin.WithStartHook(func(ctx context.Context, peer goplugin.Peer) error {
			greeter, err := greetv1plugin.DispenseGreeter(peer)
			if err != nil {
				return err
			}
			_, err = greeter.Greet(ctx, &greetv1.GreetRequest{Name: "warm-up"})
			return err
		}),
		goplugin.WithLogger(slog.New(slog.DiscardHandler)),
	)
	check(err)
	defer plugin.Close()

	_, err = greeter.Greet(ctx, &greetv1.GreetRequest{}) // This plugin crashes on an empty name.
	if crash, ok := errors.AsType[*goplugin.CrashError](err); ok {
		fmt.Println(crash.ExitCode, strings.Split(crash.Stderr, "\n")[0])
	}
	reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Grace"})
	check(err)
	fmt.Println(reply.GetGreeting())
	// Output:
	// 2 panic: nobody to greet
	// Hello, Grace!
}

type vault struct{}

var errNoSecret = errors.New("no such secret")

func (vault) Get(ctx context.Context, req *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	check(grpc.SetHeader(ctx, metadata.Pairs("served-by", "vault")))
	if req.GetName() != "signing-key" {
		return nil, fmt.Errorf("%s: %w", req.GetName(), errNoSecret)
	}
	return &secretsv1.GetResponse{Value: "correct horse"}, nil
}

func ExampleShareReader() {
	path, remove := build("backup/newplugin")
	defer remove()
	ctx := context.Background()
	store, plugin, err := backupv2plugin.LaunchStore(ctx, path,
		goplugin.WithHostServices(secretsv1plugin.BindSecrets(vault{})),
		goplugin.WithWorkDir(filepath.Dir(path)),
	)
	check(err)
	defer plugin.Close()

	handle, lease, err := goplugin.ShareReader(ctx, plugin, strings.NewReader("any amount of data"))
	check(err)
	defer lease.Release()
	_, err = store.Put(ctx, &backupv2.PutRequest{Key: "monday", Body: handle})
	check(err)

	for item, err := range goplugin.Iterate(ctx, store.List, &backupv2.ListRequest{}) {
		check(err)
		fmt.Println(item.GetKey())
	}
	// Output: monday
}

func ExampleConverse() {
	ctx := context.Background()
	// Any bidirectional method will do, whether a plugin's or, like this one, local.
	chat := func(_ context.Context, recv func() (*greetv1.GreetRequest, error), send func(*greetv1.GreetResponse) error) error {
		for {
			req, err := recv()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if err := send(&greetv1.GreetResponse{Greeting: "Hello, " + req.GetName()}); err != nil {
				return err
			}
		}
	}

	conversation := goplugin.Converse(ctx, chat)
	check(conversation.Send(&greetv1.GreetRequest{Name: "Ada"}))
	reply, err := conversation.Recv()
	check(err)
	check(conversation.Close())
	fmt.Println(reply.GetGreeting())
	// Output: Hello, Ada
}

// A service that outgrows its machine moves to an ordinary gRPC server, and its callers do not change.
func ExampleBinding_Register() {
	ctx := context.Background()
	sentinels := goplugin.Sentinels{"secrets.not_found": errNoSecret}

	server := grpc.NewServer()
	secretsv1plugin.BindSecrets(vault{}).Register(sentinels.Registrar(server))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(server.Serve(listener)) }()
	defer server.Stop()

	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer func() { check(conn.Close()) }()
	secrets, err := secretsv1plugin.DispenseSecrets(sentinels.Conn(conn))
	check(err)

	var header metadata.MD
	_, err = secrets.Get(goplugin.ContextWithCallOptions(ctx, grpc.Header(&header)), &secretsv1.GetRequest{Name: "other"})
	fmt.Println(errors.Is(err, errNoSecret), header.Get("served-by"))
	// Output: true [vault]
}

func ExampleServe() {
	goplugin.Serve(
		backupv1plugin.BindStore(disk.V1(disk.Dir())),
		backupv2plugin.BindStore(disk.V2(disk.Dir())),
		goplugin.WithInfo("disk", "2.1.0"),
		goplugin.RequireHostService(secretsv1plugin.SecretsSpec),
		goplugin.OnStart(func(context.Context) error { return os.MkdirAll(disk.Dir(), 0o700) }),
		goplugin.OnShutdown(func(ctx context.Context) error {
			slog.InfoContext(ctx, "stopping", "dir", disk.Dir())
			return nil
		}),
	)
}
