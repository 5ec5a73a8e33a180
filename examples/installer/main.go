// Command installer is a host that has its own command for installing plugins:
//
//	installer plugin install example.com/acme/store@^1.2
//	installer plugin install
//
// The second form installs what acme.lock names. ACME_MIRROR may name a mirror to use in place of the registry.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/goplugin/goplugin/install"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 || os.Args[1] != "plugin" || os.Args[2] != "install" {
		log.Fatal("usage: installer plugin install [ADDRESS[@CONSTRAINT]...]")
	}
	if err := pluginInstall(context.Background(), os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func pluginInstall(ctx context.Context, args []string) error {
	installer := install.Installer{
		Dir: "plugins", Prefix: "acme-", LockFile: "acme.lock", From: os.Getenv("ACME_MIRROR"),
		Approve: install.Prompt(os.Stdin, os.Stderr), Protocols: []int{1},
	}
	results, err := installer.Install(ctx, args...)
	for _, result := range results {
		fmt.Println(result.Status, result.Address, result.Version)
	}
	return err
}
