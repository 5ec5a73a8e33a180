package discovery_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

func Example() {
	dir, remove := installGreeter()
	defer remove()
	if err := lockGreeter(dir); err != nil {
		fmt.Println(err)
	}
	if err := greet(context.Background(), dir); err != nil {
		fmt.Println(err)
	}
	// Output: greeter 1.2.0 says: Hello, Ada!
}

// lockGreeter does what goplugin lock does.
func lockGreeter(dir string) error {
	path := filepath.Join(dir, "goplugin.lock")
	lock, err := discovery.OpenLock(path)
	if err != nil {
		return err
	}
	finder := discovery.Finder{Prefix: "acme-", Dirs: []string{dir}, Lock: lock}
	if _, err := finder.Record("greeter", "^1.2"); err != nil {
		return err
	}
	return lock.Write(path)
}

func greet(ctx context.Context, dir string) error {
	lock, err := discovery.ReadLock(filepath.Join(dir, "goplugin.lock"))
	if err != nil {
		return err
	}
	finder := discovery.Finder{
		Prefix:    "acme-",
		Dirs:      []string{dir},
		Lock:      lock,
		Overrides: map[string]string{"greeter": os.Getenv("ACME_DEV_GREETER")},
	}
	found, err := finder.Find("greeter", "^1.2")
	if err != nil {
		return err
	}
	greeter, plugin, err := greetv1plugin.LaunchGreeter(ctx, found.Path, found.Confine(nil))
	if err != nil {
		return err
	}
	defer plugin.Close()

	reply, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"})
	if err != nil {
		return err
	}
	fmt.Println(found, "says:", reply.GetGreeting())
	return nil
}

func ExampleFinder_List() {
	dir, remove := installGreeter()
	defer remove()

	plugins, err := discovery.Finder{Prefix: "acme-", Dirs: []string{dir}}.List()
	if err != nil {
		fmt.Println(err)
	}
	for _, p := range plugins {
		fmt.Println(p.Name, p.Version, p.ShadowedBy == "")
	}
	// Output: greeter 1.2.0 true
}

func ExampleParseLock() {
	_, err := discovery.ParseLock("goplugin.lock", []byte("goplugin-lock 1\nstore latest linux_amd64 sha256:0\n"))
	fmt.Println(err)
	// Output: goplugin.lock:2: "latest" is not a version; write one such as 1.2.3, or - for none
}

const greeterFile = "acme-greeter_v1.2.0"

func TestMain(m *testing.M) {
	goplugintest.Main(m, map[string]func(){
		greeterFile: func() { greetv1plugin.ServeGreeter(greeter{}) },
		"acme-self": func() { greetv1plugin.ServeGreeter(selfFinder{}) },
	})
}

type greeter struct{}

func (greeter) Greet(_ context.Context, req *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	return &greetv1.GreetResponse{Greeting: "Hello, " + req.GetName() + "!"}, nil
}

// selfFinder answers with its own path, as a program that looks for its files would find it.
type selfFinder struct{}

func (selfFinder) Greet(context.Context, *greetv1.GreetRequest) (*greetv1.GreetResponse, error) {
	path, err := os.Executable()
	return &greetv1.GreetResponse{Greeting: path}, err
}

// installGreeter copies the test binary into a new directory, under the plugin's name.
func installGreeter() (dir string, remove func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	self, err := os.Executable()
	check(err)
	program, err := os.ReadFile(self)
	check(err)
	dir, err = os.MkdirTemp("", "plugins")
	check(err)
	path := filepath.Join(dir, greeterFile)
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	check(os.WriteFile(path, program, 0o755))
	return dir, func() { check(os.RemoveAll(dir)) }
}
