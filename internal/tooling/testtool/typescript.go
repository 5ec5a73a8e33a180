package testtool

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// typeScriptPackage is the runtime's name on npm.
const typeScriptPackage = "@goplugin/goplugin"

// typeScriptConfig is the tsconfig.json of a [TypeScriptProject].
const typeScriptConfig = `{
  "compilerOptions": {"target": "ES2023", "module": "NodeNext", "strict": true, "skipLibCheck": true, "types": ["node"], "rootDir": ".", "outDir": "dist"},
  "exclude": ["node_modules", "dist"]
}
`

// Node returns the path of node.
func Node(t TB) string {
	t.Helper()
	return Require(t, "node")
}

// ProtocGenES returns the path of protoc-gen-es, which .ci/install-typescript installs.
func ProtocGenES(t TB) string {
	t.Helper()
	return nodeTool(t, "protoc-gen-es")
}

// TSC returns the path of the TypeScript compiler, which .ci/install-typescript installs.
func TSC(t TB) string {
	t.Helper()
	return nodeTool(t, "tsc")
}

// ESBuild returns the path of the bundler, which .ci/install-typescript installs.
func ESBuild(t TB) string {
	t.Helper()
	return nodeTool(t, "esbuild")
}

// TypeScriptRuntime returns a directory with the runtime's package.json and its compiled dist.
// Each state of the sources is compiled once, and kept among the installed packages.
func TypeScriptRuntime(t TB) string {
	t.Helper()
	tsc, sdk := TSC(t), typeScriptSDK(t)
	sum := sha256.New()
	check(t, fs.WalkDir(os.DirFS(sdk), ".", func(path string, entry fs.DirEntry, err error) error {
		inSource := strings.HasPrefix(path+"/", "src/")
		switch {
		case err != nil || path == ".":
			return err
		case entry.IsDir() && !inSource:
			return fs.SkipDir
		case entry.IsDir() || !inSource && filepath.Ext(path) != ".json":
			return nil
		}
		data, err := os.ReadFile(filepath.Join(sdk, path))
		_, _ = fmt.Fprintf(sum, "%s %d %s", path, len(data), data) // A hash never fails.
		return err
	}))
	cache := filepath.Join(sdk, "node_modules", ".cache", "goplugin")
	dir := filepath.Join(cache, fmt.Sprintf("%x", sum.Sum(nil)[:8]))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	check(t, os.MkdirAll(cache, 0o755))
	work, err := os.MkdirTemp(cache, "building")
	check(t, err)
	defer func() { _ = os.RemoveAll(work) }() // After the rename there is nothing to remove.
	Run(t, sdk, tsc, "--noCheck", "--outDir", filepath.Join(work, "dist"))
	check(t, copyFile(filepath.Join(sdk, "package.json"), filepath.Join(work, "package.json")))
	// The rename fails if another test binary has finished the same build first, and that build is as good.
	if renameErr := os.Rename(work, dir); renameErr != nil {
		if _, err := os.Stat(dir); err != nil {
			t.Fatalf("%v", renameErr)
		}
	}
	return dir
}

// TypeScriptProject makes dir a strict project that has the runtime installed. No link leads out of dir.
func TypeScriptProject(t TB, dir string) {
	t.Helper()
	check(t, linkTree(TypeScriptRuntime(t), filepath.Join(dir, "node_modules", typeScriptPackage)))
	lock := readNodeLock(t)
	for name := range lock[""].Dependencies {
		lock.install(t, dir, name)
	}
	lock.install(t, dir, "@bufbuild/protobuf") // A project installs the peer dependency itself.
	check(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"type": "module", "private": true}`+"\n"), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "tsconfig.json"), []byte(typeScriptConfig), 0o644))
}

// TypeScriptPlugin builds the plugin whose main file is source in the empty directory dir, and returns an
// executable that needs only Node and dir. The code for the .proto files under protoDir is imported from "./gen".
// The files beside source are built too: NAME.ts becomes the executable dir/NAME.js.
func TypeScriptPlugin(t TB, dir, protoDir, source string) (executable string) {
	t.Helper()
	TypeScriptProject(t, dir)
	check(t, linkTree(protoDir, filepath.Join(dir, "proto")))
	check(t, linkTree(filepath.Join(Root(t), "proto", "goplugin", "v1"), filepath.Join(dir, "proto", "goplugin", "v1")))
	template, err := json.Marshal(map[string]any{"version": "v2", "plugins": []map[string]string{
		{"local": ProtocGenES(t), "out": "gen", "opt": "target=ts,import_extension=js"},
		{"local": Generator(t), "out": "gen", "opt": "lang=typescript"},
	}})
	check(t, err)
	Run(t, dir, Buf(t), "generate", "--template", string(template), "proto")
	siblings, err := filepath.Glob(filepath.Join(filepath.Dir(source), "*.ts"))
	check(t, err)
	lock := readNodeLock(t)
	for _, sibling := range siblings {
		code, err := os.ReadFile(sibling)
		check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(sibling)), code, 0o644)))
		for name := range lock[""].DevDependencies {
			if strings.Contains(string(code), `"`+name+`";`) {
				lock.install(t, dir, name)
			}
		}
	}
	// Types are checked by npm run check. Without them, the compiler need not read any import.
	Run(t, dir, TSC(t), "--noCheck", "--noResolve", "--lib", "es5", "--isolatedModules", "--outDir", dir)
	compiled := func(source string) string {
		return filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".ts")+".js")
	}
	for _, sibling := range siblings {
		check(t, makeExecutable(compiled(sibling)))
	}
	return compiled(source)
}

// nodeLock has the entries of the runtime's package-lock.json, by path. The runtime's own path is empty.
type nodeLock map[string]struct{ Dependencies, DevDependencies map[string]string }

func readNodeLock(t TB) nodeLock {
	t.Helper()
	var lock struct{ Packages nodeLock }
	data, err := os.ReadFile(filepath.Join(typeScriptSDK(t), "package-lock.json"))
	check(t, errors.Join(err, json.Unmarshal(data, &lock)))
	return lock.Packages
}

// install gives the project in dir a package, and the packages that it needs.
func (l nodeLock) install(t TB, dir, name string) {
	t.Helper()
	path := "node_modules/" + name
	if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
		return
	}
	check(t, linkTree(filepath.Join(typeScriptSDK(t), path), filepath.Join(dir, path)))
	for dependency := range l[path].Dependencies {
		// A nested package has come along with its parent.
		if _, nested := l[path+"/node_modules/"+dependency]; !nested {
			l.install(t, dir, dependency)
		}
	}
}

func makeExecutable(script string) error {
	code, err := os.ReadFile(script)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(string(code), "#!") {
		code = append([]byte("#!/usr/bin/env node\n"), code...)
	}
	return errors.Join(os.WriteFile(script, code, 0o644), os.Chmod(script, 0o755))
}

func typeScriptSDK(t TB) string {
	t.Helper()
	return filepath.Join(Root(t), "sdk", "typescript")
}

// nodeTool returns a program among the runtime's development dependencies.
func nodeTool(t TB, program string) string {
	t.Helper()
	Node(t)
	path := filepath.Join(typeScriptSDK(t), "node_modules", ".bin", program)
	switch _, err := os.Stat(path); {
	case err == nil:
	case os.Getenv("CI") == "true":
		t.Fatalf("CI must run .ci/install-typescript: %v", err)
	default:
		t.Skipf("run .ci/install-typescript to run this test: %v", err)
	}
	return path
}

// linkTree gives to the files that are under from. It makes hard links, or else copies.
func linkTree(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		source, target := filepath.Join(from, path), filepath.Join(to, path)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o755)
		case !entry.Type().IsRegular():
			return nil
		}
		// Copying over a link that is already there would empty the original.
		if err := os.Link(source, target); err == nil || errors.Is(err, fs.ErrExist) {
			return nil
		}
		return copyFile(source, target)
	})
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o644)
}

func check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
