package main

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/mod/sumdb/dirhash"
)

// providerPrefix is the only prefix that tofu knows.
const providerPrefix = "terraform-provider-"

// installation compares goplugin install with tofu init. Both fetch the same archives from a
// network mirror on loopback, into an empty project. size is that of each plugin's program.
func installation(name string, plugins, size, files, rounds int) feature {
	prepare := func(ctx context.Context, b *bench, dir string) (ours, theirs sampler, err error) {
		tofu, err := findTofu()
		if err != nil {
			return ours, theirs, err
		}
		site, command := filepath.Join(dir, "site"), b.program("cmd/goplugin")
		program := must(os.ReadFile(command)) // Real code compresses as a real plugin does.
		program = bytes.Repeat(program, b.scaled(size)/len(program)+1)[:b.scaled(size)]
		packed := pack(program, b.scaled(files)-1)
		var addresses []string
		var requirements string
		for i := range plugins {
			address := fmt.Sprintf("example.test/bench/p%d", i)
			publish(filepath.Join(site, address), packed)
			addresses = append(addresses, address)
			requirements += fmt.Sprintf("p%d = { source = %q }\n", i, address)
		}
		server := httptest.NewTLSServer(http.FileServer(http.Dir(site)))
		roots, settings := filepath.Join(dir, "roots.pem"), filepath.Join(dir, "tofurc")
		writeFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
		mirror := fmt.Sprintf("network_mirror { url = %q }", server.URL+"/")
		writeFile(settings, []byte("provider_installation {\n"+mirror+"\n}\n"))

		// install gives milliseconds. The command must put each plugin under target.
		install := func(target, program string, args ...string) float64 {
			project := must(os.MkdirTemp(dir, "project"))
			defer func() { check(os.RemoveAll(project)) }()
			module := "terraform {\nrequired_providers {\n" + requirements + "}\n}\n"
			writeFile(filepath.Join(project, "main.tf"), []byte(module))
			cmd := exec.CommandContext(ctx, program, args...)
			// Nothing is inherited, since the user's own settings could name another source.
			cmd.Env = []string{"HOME=" + project, "SSL_CERT_FILE=" + roots, "TF_CLI_CONFIG_FILE=" + settings}
			cmd.Dir = project
			start := time.Now()
			if out, err := cmd.CombinedOutput(); err != nil {
				panic(fmt.Errorf("%s: %w\n%s", program, err, out))
			}
			elapsed := microseconds(start) / 1000
			pattern := filepath.Join(project, target, "example.test/bench/*/1.0.0", platform, providerPrefix+"*")
			expect(len(must(filepath.Glob(pattern))), plugins)
			return elapsed
		}
		args := []string{"install", "--dir", "plugins", "--prefix", providerPrefix, "--from", server.URL}
		args = append(args, addresses...)
		ours = sampler{done: server.Close, sample: func() float64 { return install("plugins", command, args...) }}
		theirs = sampler{done: func() {}, sample: func() float64 {
			return install(".terraform/providers", tofu, "init", "-input=false")
		}}
		return ours, theirs, nil
	}
	return feature{name: name, peer: "tofu init", unit: "ms", rounds: rounds, prepare: prepare}
}

// findTofu prefers the release that CI installs in the repository's .bin.
func findTofu() (string, error) {
	for _, name := range []string{filepath.Join(repository(), ".bin", "tofu"), "tofu"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("tofu is not installed")
}

// pack compresses a program and other files, once for all the plugins. The program comes first.
func pack(program []byte, otherFiles int) *zip.Reader {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	header := &zip.FileHeader{Name: "program", Method: zip.Deflate}
	header.SetMode(0o755)
	must(must(archive.CreateHeader(header)).Write(program))
	for name, content := range modules(otherFiles) {
		must(must(archive.Create(name)).Write(content))
	}
	check(archive.Close())
	return must(zip.NewReader(bytes.NewReader(packed.Bytes()), int64(packed.Len())))
}

// publish fills a mirror's directory for one plugin, as tofu providers mirror would.
func publish(dir string, packed *zip.Reader) {
	name := providerPrefix + filepath.Base(dir)
	packed.File[0].Name = name + "_v1.0.0"
	var renamed bytes.Buffer
	archive := zip.NewWriter(&renamed)
	for _, entry := range packed.File {
		check(archive.Copy(entry))
	}
	check(archive.Close())
	file := fmt.Sprintf("%s_1.0.0_%s.zip", name, platform)
	writeFile(filepath.Join(dir, file), renamed.Bytes())
	hash := must(dirhash.HashZip(filepath.Join(dir, file), dirhash.Hash1))
	writeFile(filepath.Join(dir, "index.json"), []byte(`{"versions": {"1.0.0": {}}}`))
	listing := fmt.Appendf(nil, `{"archives": {%q: {"url": %q, "hashes": [%q]}}}`, platform, file, hash)
	writeFile(filepath.Join(dir, "1.0.0.json"), listing)
}
