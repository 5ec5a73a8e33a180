//go:build linux

package pluginset_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/discovery"
	"github.com/goplugin/goplugin/internal/lockfile"
	"github.com/goplugin/goplugin/internal/manifest"
	"github.com/goplugin/goplugin/internal/sandbox/sandboxtest"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
	"github.com/goplugin/goplugin/pluginset"
	"github.com/goplugin/goplugin/sandbox"
)

const namespace = "example.com/acme/"

// shelf is a rig whose plugins are packages that have manifests.
type shelf struct {
	*rig
	lockFile string
	// first and second are files that a plugin can read only with a grant.
	first, second string
}

func newShelf(t *testing.T) *shelf {
	sandboxtest.Require(t)
	dir := t.TempDir()
	s := &shelf{newRig(t), filepath.Join(dir, "lock"), filepath.Join(dir, "first"), filepath.Join(dir, "second")}
	s.write(s.first, "")
	s.write(s.second, "")
	return s
}

// reading returns some needs, with the test binary that each plugin's script runs.
func (s *shelf) reading(paths ...string) manifest.Needs {
	self, err := os.Executable()
	s.ok(err)
	return manifest.Needs{Read: append(paths, self)}
}

func (s *shelf) program(name, version string) string {
	return filepath.Join(s.dir, namespace+name, version, platform, prefix+name)
}

func (s *shelf) unpack(name, version, program string, m manifest.Manifest) {
	s.write(s.program(name, version), program)
	s.write(filepath.Join(filepath.Dir(s.program(name, version)), manifest.FileName), string(m.Format()))
}

// approve locks a version that is there, with what it may use.
func (s *shelf) approve(name, version string, needs manifest.Needs) {
	s.Helper()
	lock, err := lockfile.Read(s.lockFile)
	if errors.Is(err, os.ErrNotExist) {
		lock, err = new(lockfile.File), nil
	}
	s.ok(err)
	hashes, err := lockfile.Measure(s.program(name, version), true)
	s.ok(err)
	lock.Put(lockfile.Plugin{
		Name: namespace + name, Version: version, Approved: &needs,
		Platforms: map[string]lockfile.Hashes{platform: hashes},
	})
	s.ok(lock.Write(s.lockFile))
}

// install adds a version, and approves all that it asks for.
func (s *shelf) install(name, version string, m manifest.Manifest) {
	s.Helper()
	s.unpack(name, version, script(name+" "+version), m)
	s.approve(name, version, m.Needs)
}

// reads checks which of the two files a plugin can read.
func (s *shelf) reads(c client, want ...string) {
	s.Helper()
	for _, path := range []string{s.first, s.second} {
		_, err := c.Do(s.ctx, &message{Op: "open", Text: path})
		if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) {
			s.Fatal(err)
		}
		equal(s.rig, "whether the plugin reads "+filepath.Base(path), err == nil, slices.Contains(want, path))
	}
}

func (r *rig) variable(c client, name string) string {
	r.Helper()
	resp, err := c.Do(r.ctx, &message{Op: "env", Text: name})
	r.ok(err)
	return resp.GetText()
}

func TestPackageGetsExactlyWhatTheLockApproves(t *testing.T) {
	t.Setenv("APPROVED", "yes")
	t.Setenv("ASKED", "yes")
	s := newShelf(t)
	asked, approved := s.reading(s.first, s.second), s.reading(s.first)
	asked.Env, approved.Env = []string{"APPROVED", "ASKED"}, []string{"APPROVED"}
	s.unpack("a", "1.0.0", script("a"), manifest.Manifest{Needs: asked})
	s.approve("a", "1.0.0", approved)
	s.open(config{LockFile: s.lockFile}, goplugin.WithInheritedEnv())
	isConfined := func(c client) {
		t.Helper()
		s.reads(c, s.first)
		equal(s.rig, "the variables", s.variable(c, "APPROVED")+","+s.variable(c, "ASKED"), "yes,")
	}
	a := s.get("a")
	isConfined(a)
	equal(s.rig, "the warnings", s.logged("needs more than the lock file approves"), 1)
	s.says(errOf(a.Do(s.ctx, &message{Op: "exit"})), "crashed")
	isConfined(a)

	lock, err := discovery.ReadLock(s.lockFile)
	s.ok(err)
	found, err := discovery.Finder{Prefix: prefix, Dirs: []string{s.dir}, Lock: lock, Logger: s.logger()}.Find("a", "")
	s.ok(err)
	own, plugin, err := probev1plugin.LaunchProbe(s.ctx, found.Path, found.Confine(nil), goplugin.WithLogger(s.logger()))
	s.ok(err)
	defer func() { s.ok(plugin.Close()) }()
	isConfined(own)
}

func TestManifestAddsNothingToAHostsPolicy(t *testing.T) {
	t.Setenv("ASKED", "yes")
	s := newShelf(t)
	asked := s.reading(s.first)
	asked.Env = []string{"ASKED"}
	s.unpack("a", "1.0.0", script("a"), manifest.Manifest{Needs: asked})
	s.open(config{}, sandbox.With(sandbox.Policy{Read: s.reading(s.second).Read}))
	s.reads(s.get("a"), s.second)
	equal(s.rig, "the variable", s.variable(s.get("a"), "ASKED"), "")
}

func TestGrantsChangeWithNoFailedCall(t *testing.T) {
	s := newShelf(t)
	s.install("a", "1.0.0", manifest.Manifest{Needs: s.reading()})
	s.open(config{LockFile: s.lockFile}, goplugin.WithGracePeriod(patience))
	a := s.get("a")
	defer s.load(a)()
	s.reads(a)

	s.install("a", "2.0.0", manifest.Manifest{Needs: s.reading(s.first, s.second)})
	s.ok(s.set.Refresh(s.ctx))
	s.reads(a, s.first, s.second)

	s.approve("a", "2.0.0", s.reading(s.second))
	s.ok(s.set.Refresh(s.ctx))
	s.reads(a, s.second)
}

func TestRevokedGrantEndsAStreamThatWouldKeepIt(t *testing.T) {
	for name, revoke := range map[string]func(*shelf){
		"an edit":    func(s *shelf) { s.approve("a", "2.0.0", s.reading()) },
		"a rollback": func(s *shelf) { s.install("a", "1.0.0", manifest.Manifest{Needs: s.reading()}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newShelf(t)
			s.install("a", "2.0.0", manifest.Manifest{Needs: s.reading(s.first)})
			grace := time.Millisecond
			s.open(config{LockFile: s.lockFile, Options: func(string) options {
				return options{goplugin.WithGracePeriod(grace)}
			}})
			a := s.get("a")
			grace = patience // The next process must stop cleanly.
			_, ended := s.follow(a, "stubbornly")
			revoke(s)
			s.ok(s.set.Refresh(s.ctx))
			s.is(<-ended, goplugin.ErrDrained)
			s.reads(a)
		})
	}
}

func TestRevokedGrantEndsThoughNothingElseStarts(t *testing.T) {
	s := newShelf(t)
	s.install("a", "1.0.0", manifest.Manifest{Needs: s.reading(s.first, s.second)})
	s.open(config{LockFile: s.lockFile})
	a := s.get("a")
	s.unpack("a", "2.0.0", broken("cannot start"), manifest.Manifest{Needs: s.reading(s.first)})
	s.approve("a", "2.0.0", s.reading(s.first))
	s.says(s.set.Refresh(s.ctx), "cannot start")
	s.answers(a, "a 1.0.0") // An upgrade that needs less is no reason to stop what works.

	s.approve("a", "2.0.0", s.reading())
	s.says(s.set.Refresh(s.ctx), "cannot start")
	s.says(errOf(a.Do(s.ctx, &message{})), "cannot start")
	s.eventually("no process is left", func() bool { return s.live() == 0 })
}

func TestSetHasOnlyThePackagesThatServeIt(t *testing.T) {
	s := newShelf(t)
	serving := func(services ...string) manifest.Manifest {
		return manifest.Manifest{Services: services, Needs: s.reading()}
	}
	s.install("ours", "1.0.0", serving("other.v1.Other", "probe.v1.Probe"))
	s.install("silent", "1.0.0", serving())
	s.install("theirs", "1.0.0", serving("other.v1.Other"))
	s.open(config{LockFile: s.lockFile})
	equal(s.rig, "the names", strings.ReplaceAll(fmt.Sprint(s.set.Names()), namespace, ""), "[ours silent]")
	err := errOf(s.set.Get(s.ctx, "theirs"))
	s.is(err, discovery.ErrNotFound)
	s.says(err, "serves only other.v1.Other")

	ours := s.get("ours")
	s.unpack("ours", "2.0.0", broken("another service"), serving("other.v1.Other"))
	s.approve("ours", "2.0.0", s.reading())
	s.says(s.set.Refresh(s.ctx), "another service")
	s.answers(ours, "ours 1.0.0")
}

const rulesSchema = `{"type": "object", "required": ["rules"], "properties": {
	"rules": {"type": "string"}, "tenant": {"type": "string"},
	"token": {"type": "string", "writeOnly": true, "pattern": "^t-", "maxLength": 5}}}`

func (s *shelf) instance(name, format string, args ...any) pluginset.Instance {
	return pluginset.Instance{Name: name, Plugin: "a", Config: fmt.Appendf(nil, format, args...)}
}

func TestEachInstanceHasItsOwnGrants(t *testing.T) {
	s := newShelf(t)
	s.install("a", "1.0.0", manifest.Manifest{Needs: s.reading("${rules}"), Config: json.RawMessage(rulesSchema)})
	s.open(config{LockFile: s.lockFile})
	one := s.start(s.instance("one", `{"rules": %q}`, s.first))
	two := s.start(s.instance("two", "\ufeff{\r\n\"rules\": %q}\r\n", s.second))
	s.reads(one, s.first)
	s.reads(two, s.second)
	s.says(errOf(s.set.Get(s.ctx, "a")), "has no configuration")

	s.start(s.instance("one", `{"rules": %q}`, s.second))
	s.reads(one, s.second)

	stricter := json.RawMessage(`{"required": ["level"]}`)
	s.install("a", "2.0.0", manifest.Manifest{Needs: s.reading("${rules}"), Config: stricter})
	s.says(s.set.Refresh(s.ctx), "missing property 'level'")
	s.answers(one, "a 1.0.0")
}

func TestBadConfigurationChangesNothing(t *testing.T) {
	s := newShelf(t)
	tenants := filepath.Join(t.TempDir(), "tenants")
	s.write(filepath.Join(tenants, "ada"), "")
	s.ok(os.Symlink(s.second, filepath.Join(tenants, "link")))
	needs := s.reading("${rules}", tenants+"/${tenant}")
	s.install("a", "1.0.0", manifest.Manifest{Needs: needs, Config: json.RawMessage(rulesSchema)})
	s.open(config{LockFile: s.lockFile})
	one := s.start(s.instance("one", `{"rules": %q, "tenant": "ada"}`, s.first))
	pid := s.pid(one)
	const secret = "hunter2"
	for config, want := range map[string]string{
		``:                            "missing property 'rules'",
		`[]`:                          "want object",
		`{"rules": 1}`:                "rules: got number, want string",
		"{\n\"token\": " + secret:     "not valid JSON, in line 2",
		`{"token": "` + secret + `"}`: "token: fails the rule pattern ^t-",
		`{"rules": "/dev/null"}`:      `has no property "tenant"`,

		`{"rules": "", "tenant": "ada"}`:               `"rules" is not one value`,
		`{"rules": "/no/such/file", "tenant": "ada"}`:  "/no/such/file",
		`{"rules": "/dev/*", "tenant": "ada"}`:         "/dev/*",
		`{"rules": "/dev/null", "tenant": "../other"}`: `"tenant" leads outside`,
		`{"rules": "/dev/null", "tenant": "."}`:        `"tenant" leads outside`,
		`{"rules": "/dev/null", "tenant": "link"}`:     `"tenant" leads outside`,
	} {
		for _, name := range []string{"one", "new"} {
			err := errOf(s.set.Start(s.ctx, s.instance(name, "%s", config)))
			s.says(err, want)
			equal(s.rig, "whether the error has the secret", strings.Contains(err.Error(), secret), false)
		}
	}
	equal(s.rig, "the mentions of the secret in the log", s.logged(secret), 0)
	equal(s.rig, "the process", s.pid(one), pid)
	equal(s.rig, "the replicas", len(s.replicas("one"))+len(s.replicas("new")), 1)
	s.is(s.set.Stop(s.ctx, "new"), discovery.ErrNotFound)
}

func TestAMissingPathToWriteIsMade(t *testing.T) {
	s := newShelf(t)
	home := t.TempDir()
	needs := s.reading()
	needs.Write, needs.Defaults = []string{home + "/.cache/a", home + "/out/${name}"}, []string{"name=usual"}
	schema := json.RawMessage(`{"properties": {"name": {"default": "usual"}}}`)
	s.install("a", "1.0.0", manifest.Manifest{Needs: needs, Config: schema})
	s.open(config{LockFile: s.lockFile})
	s.says(errOf(s.set.Start(s.ctx, s.instance("bad", `{"name": "../x"}`))), "leads outside")
	s.is(errOf(os.Stat(home+"/.cache")), os.ErrNotExist)
	s.answers(s.start(s.instance("one", `{}`)), "a 1.0.0")
	s.ok(errOf(os.Stat(home + "/.cache/a")))
	s.ok(errOf(os.Stat(home + "/out/usual")))
}
