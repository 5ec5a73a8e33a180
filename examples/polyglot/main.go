// This host installs a Go, a TypeScript and a Python plugin from a mirror, runs each in a
// sandbox, and upgrades one while it is being called. Usage: polyglot MIRROR DIR
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/install"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/sandbox"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: polyglot MIRROR DIR")
	} else if err := run(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, mirror, dir string) (err error) {
	installer := install.Installer{From: mirror, Dir: dir, Prefix: "greeter-", LockFile: filepath.Join(dir, "goplugin.lock")}
	if _, err := installer.Install(ctx, "example.com/demo/go@1.0.0", "example.com/demo/typescript", "example.com/demo/python"); err != nil {
		return err
	}
	set, err := pluginset.Open(ctx, pluginset.Config[greetv1plugin.Greeter]{
		Finder:   discovery.Finder{Prefix: installer.Prefix, Dirs: []string{dir}},
		LockFile: installer.LockFile,
		Launch:   greetv1plugin.LaunchGreeter,
		Options: func(name string) []goplugin.LaunchOption { // Each may read its own versions, and nothing else.
			return []goplugin.LaunchOption{sandbox.With(sandbox.Policy{Read: []string{filepath.Join(dir, name)}})}
		},
		IdleTimeout: time.Minute,
		Watch:       true,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	for _, result := range pluginset.Each(ctx, set, greet) {
		fmt.Println(result.Name, result.Value, result.Err)
	}

	greeter, err := set.Get(ctx, "go")
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		_, err = installer.Upgrade(ctx, "go@^1")
		return err
	})
	group.Go(func() (err error) { // One failed call would end the program.
		for err == nil && set.Stats()[0].Version == "1.0.0" {
			_, err = greet(ctx, "go", greeter)
		}
		fmt.Println("now at", set.Stats()[0].Version, "after", set.Stats()[0].Calls.Succeeded, "calls")
		return err
	})
	return group.Wait()
}

func greet(ctx context.Context, _ string, greeter greetv1plugin.Greeter) (string, error) {
	resp, err := greeter.Greet(ctx, &greetv1.GreetRequest{Name: "Ada"})
	return resp.GetGreeting(), err
}
