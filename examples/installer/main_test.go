package main

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/release"
)

func Example_pluginInstall() {
	defer enterProjectWithMirror()()
	check(pluginInstall(context.Background(), []string{"example.com/acme/store@^1.2"}))
	check(pluginInstall(context.Background(), nil))

	lock, err := discovery.ReadLock("acme.lock")
	check(err)
	found, err := discovery.Finder{Prefix: "acme-", Dirs: []string{"plugins"}, Lock: lock}.Find("store", "")
	fmt.Println(found, err)
	// Output:
	// installed example.com/acme/store 1.2.0
	// unchanged example.com/acme/store 1.2.0
	// example.com/acme/store 1.2.0 <nil>
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// enterProjectWithMirror changes to a new directory, and points ACME_MIRROR at a packed mirror in it.
func enterProjectWithMirror() (leave func()) {
	before, err := os.Getwd()
	check(err)
	dir, err := os.MkdirTemp("", "project")
	check(err)
	check(errors.Join(os.Chdir(dir), os.Setenv("ACME_MIRROR", "mirror")))

	name, platform := release.Name{Prefix: "acme-", Type: "store", Version: "1.2.0"}, runtime.GOOS+"_"+runtime.GOARCH
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	_, err = writer.Create(name.Program(platform))
	check(errors.Join(err, writer.Close()))
	path := filepath.Join("mirror/example.com/acme/store", name.Archive(platform))
	check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, archive.Bytes(), 0o644)))
	return func() { check(errors.Join(os.Chdir(before), os.RemoveAll(dir))) }
}
