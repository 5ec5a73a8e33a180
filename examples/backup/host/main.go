// The backup host stores backups through a plugin of either protocol version.
// All the code that connects the host to the plugin is in glue.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/goplugin/goplugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
)

// Store is the host's own interface. Only glue.go knows the generated interfaces.
type Store interface {
	Put(ctx context.Context, key string, body io.Reader) error
	List(ctx context.Context, prefix string, each func(key string) error) error
	Delete(ctx context.Context, key string) error
}

// secrets is the service that plugins call back.
type secrets map[string]string

func (s secrets) Get(_ context.Context, req *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	value, ok := s[req.GetName()]
	if !ok {
		return nil, fmt.Errorf("there is no secret %q", req.GetName())
	}
	return &secretsv1.GetResponse{Value: value}, nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: host PATH-TO-PLUGIN BACKUP-DIRECTORY")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, path, dir string) error {
	store, plugin, err := launch(ctx, path, dir, secrets{"signing-key": "correct horse"})
	if err != nil {
		return err
	}
	defer plugin.Close()
	report := log.New(out, "", 0)
	report.Println("protocol version", plugin.Version())

	for _, key := range []string{"db-monday", "db-tuesday", "logs"} {
		if err := store.Put(ctx, key, strings.NewReader("the data of "+key)); err != nil {
			return err
		}
	}
	if err := store.Delete(ctx, "db-monday"); errors.Is(err, errors.ErrUnsupported) {
		report.Println("this plugin cannot delete")
	} else if err != nil {
		return err
	}

	process, err := os.FindProcess(plugin.PID())
	if err != nil {
		return err
	}
	if err := process.Kill(); err != nil {
		return err
	}
	report.Println("killed the plugin; the same store still lists:")
	show := func(key string) error { return report.Output(1, "  "+key) }
	err = store.List(ctx, "db-", show)
	if _, crashed := errors.AsType[*goplugin.CrashError](err); crashed {
		// The first call reached the dying process. A second call waits for the restarted process.
		err = store.List(ctx, "db-", show)
	}
	return err
}
