package blackbox_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/tooling/testproto"
)

// The plugin links these files after an edit, which a file that driftVariable names holds as "old=>new".
const (
	driftVariable = "PROBE_DRIFT"
	driftWarning  = "the plugin's schema conflicts with the host's, so some calls will fail"
)

func driftFiles() map[string]string {
	var filler strings.Builder
	for i := range 200 {
		fmt.Fprintf(&filler, "string filler_%d = %d;", i, 100+i)
	}
	return map[string]string{
		"drift.store": `message Item { string hello = 1; ` + filler.String() + ` } message Spare { string spare = 1; }
			service Store { rpc Put(Item) returns (Item); } service Unserved { rpc Do(Spare) returns (Spare); }`,
		"drift.vault": `message Key { string key = 1; } service Vault { rpc Get(Key) returns (Key); }`,
		"drift.files": `import "goplugin/v1/handles.proto"; message Opened { goplugin.v1.ServiceHandle file = 1; } message Chunk { bytes chunk = 1; }
			service Files { rpc Open(Opened) returns (Opened); } service File { rpc Read(Chunk) returns (Chunk); }`,
	}
}

func linkDriftFiles(edit string) {
	old, edited, _ := strings.Cut(edit, "=>")
	for name, text := range driftFiles() {
		testproto.Link(name+".proto", `syntax = "proto3"; package `+name+";"+strings.Replace(text, old, edited, 1))
	}
}

var linkHostsDriftFiles = sync.OnceFunc(func() { linkDriftFiles("") })

func bindByName(services ...string) goplugin.Binding {
	return goplugin.BindGRPC(func(registrar grpc.ServiceRegistrar) {
		for _, name := range services {
			registrar.RegisterService(&grpc.ServiceDesc{ServiceName: name}, struct{}{})
		}
	})
}

func init() {
	moreTraits["drift"] = func(*probe) []goplugin.ServeOption {
		edit, err := os.ReadFile(os.Getenv(driftVariable))
		must(err)
		linkDriftFiles(string(edit))
		return []goplugin.ServeOption{bindByName("drift.store.Store", "drift.files.Files")}
	}
}

// drifted returns the options of a launch with an edit, and a function that sets the edit of later processes.
func (r *rig) drifted(edit string) (goplugin.LaunchOption, func(string)) {
	linkHostsDriftFiles()
	path := r.TempDir() + "/edit"
	set := func(edit string) { r.ok(os.WriteFile(path, []byte(edit), 0o600)) }
	set(edit)
	return goplugin.WithLaunchOptions(goplugin.WithEnv(driftVariable+"="+path), goplugin.WithHostServices(bindByName("drift.vault.Vault"))), set
}

const (
	renumbered         = "hello = 1=>hello = 2"
	renumberedConflict = "drift.store.Item.hello: the host has `string hello = 1`, but the plugin has `string hello = 2`"
)

func TestSchemaDrift(t *testing.T) {
	for _, test := range []struct{ name, edit, want string }{
		{"equal", "", ""},
		{"a renamed and an added field", "string hello = 1;=>string hi = 1; int32 more = 2;", ""},
		{"an added method", "rpc Put=>rpc More(Spare) returns (Spare); rpc Put", ""},
		{"a service that nobody serves", "spare = 1=>spare = 2", ""},
		{"a renumbered field", renumbered, renumberedConflict},
		{"a host service", "string key=>int32 key", "drift.vault.Key.key: the host has `string key = 1`, but the plugin has `int32 key = 1`"},
		{"a service behind a handle", "returns (Chunk)=>returns (stream Chunk)", "drift.files.File.Read: the host has"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t)
			drift, _ := r.drifted(test.edit)
			// The schema is larger than this limit on one message.
			client, plugin := r.launch("drift", drift, goplugin.WithMaxMessageSize(1024))
			r.do(client, &message{})
			r.ok(plugin.Close())
			if test.want == "" {
				equal(r, r.logs.count(driftWarning), 0)
				r.launch("drift", drift, goplugin.WithStrictSchema())
				return
			}
			if record := r.logs.await(r, driftWarning); !strings.HasPrefix(record, "WARN") || !strings.Contains(record, test.want) {
				t.Errorf("the record is %q, want a warning with %q", record, test.want)
			}
			failure := r.failLaunch(self(), "drift", goplugin.PhaseStart, test.want, drift, goplugin.WithStrictSchema())
			equal(r, len(as[*goplugin.SchemaError](r, failure).Conflicts), 1)
		})
	}
}

func TestSchemaDriftInALaterProcess(t *testing.T) {
	t.Run("reload", func(t *testing.T) {
		r := newRig(t)
		drift, edit := r.drifted("")
		client, strict := r.launch("drift", drift, goplugin.WithStrictSchema())
		_, lenient := r.launch("drift", drift)
		pid := strict.PID()
		edit(renumbered)
		equal(r, as[*goplugin.SchemaError](r, strict.Reload(r.ctx, self())).Conflicts[0], renumberedConflict)
		r.do(client, &message{})
		equal(r, strict.PID(), pid)
		r.ok(lenient.Reload(r.ctx, self()))
		r.logs.await(r, driftWarning)
	})
	t.Run("restart", func(t *testing.T) {
		r := newRig(t)
		drift, edit := r.drifted("")
		_, plugin := r.launch("drift", drift, goplugin.WithStrictSchema(), goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: 1}))
		edit(renumbered)
		r.kill(plugin.PID())
		receive(r, plugin.Done())
		equal(r, as[*goplugin.SchemaError](r, plugin.Err()).Conflicts[0], renumberedConflict)
	})
}

func TestForeignPluginsSchemaIsNotCompared(t *testing.T) {
	r := newRig(t)
	drift, _ := r.drifted(renumbered)
	client, _ := r.launch("drift,foreign", drift, goplugin.WithStrictSchema(), goplugin.WithInsecurePlaintext())
	r.do(client, &message{})
}
