// Package typescript holds two plugins in TypeScript, and their tests.
package typescript

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	backupv2 "github.com/goplugin/goplugin/examples/gen/backup/v2"
	"github.com/goplugin/goplugin/examples/gen/backup/v2/backupv2plugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/internal/tooling/testtool"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestGreeterIsShort(t *testing.T) {
	source, err := os.ReadFile("greeter.ts")
	must(t, err)
	if lines := strings.Count(string(source), "\n"); lines >= 15 {
		t.Errorf("the greeter has %d lines, want fewer than 15", lines)
	}
}

func TestExamples(t *testing.T) {
	dir := t.TempDir()
	greeter := testtool.TypeScriptPlugin(t, dir, "../proto", "greeter.ts")
	t.Run("greeter", func(t *testing.T) { testGreeter(t, greeter) })
	t.Run("store", func(t *testing.T) { testStore(t, filepath.Join(dir, "store.js")) })
}

func testGreeter(t *testing.T, path string) {
	greeter, plugin, err := greetv1plugin.LaunchGreeter(t.Context(), path)
	must(t, err)
	defer func() { must(t, plugin.Close()) }()
	reply, err := greeter.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if want := "Hello from TypeScript, Ada!"; err != nil || reply.GetGreeting() != want {
		t.Errorf("Greet = %q, %v; want %q", reply.GetGreeting(), err, want)
	}
}

type secrets struct{}

func (secrets) Get(_ context.Context, req *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	return &secretsv1.GetResponse{Value: "the " + req.GetName()}, nil
}

func testStore(t *testing.T, path string) {
	dir := filepath.Join(t.TempDir(), "made by the start hook")
	store, plugin, err := backupv2plugin.LaunchStore(t.Context(), path,
		goplugin.WithArgs(dir), goplugin.WithHostServices(secretsv1plugin.BindSecrets(secrets{})))
	must(t, err)
	defer func() { must(t, plugin.Close()) }()
	data := strings.Repeat("several chunks ", 100_000)
	put := func(key string) error {
		handle, _, err := goplugin.ShareReader(t.Context(), plugin, strings.NewReader(data))
		must(t, err)
		_, err = store.Put(t.Context(), &backupv2.PutRequest{Key: key, Body: handle})
		return err
	}
	for _, key := range []string{"db-monday", "db-tuesday", "logs"} {
		must(t, put(key))
	}
	if err := put("../escape"); status.Code(err) != codes.InvalidArgument {
		t.Errorf("Put with a path as its key: %v; want InvalidArgument", err)
	}

	mac := hmac.New(sha256.New, []byte("the signing-key"))
	mac.Write([]byte(data))
	if got, err := os.ReadFile(filepath.Join(dir, "logs.backup")); err != nil || !hmac.Equal(got, mac.Sum([]byte(data))) {
		t.Errorf("stored %d bytes, %v; want the %d of the data, signed with the host's secret", len(got), err, len(data))
	}

	_, err = store.Delete(t.Context(), &backupv2.DeleteRequest{Key: "db-monday"})
	must(t, err)
	var keys []string
	must(t, store.List(t.Context(), &backupv2.ListRequest{Prefix: "db-"}, func(item *backupv2.ListResponse) error {
		keys = append(keys, item.GetKey())
		return nil
	}))
	if want := []string{"db-tuesday"}; !slices.Equal(keys, want) {
		t.Errorf("List = %q, want %q", keys, want)
	}
}
