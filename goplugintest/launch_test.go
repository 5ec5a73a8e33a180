package goplugintest_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	secretsv1 "github.com/goplugin/goplugin/examples/gen/secrets/v1"
	"github.com/goplugin/goplugin/examples/gen/secrets/v1/secretsv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

var spec = greetv1plugin.GreeterSpec

func eachProgram(t *testing.T, test func(*testing.T, goplugintest.Program)) {
	t.Helper()
	for name, program := range programs {
		t.Run(name, func(t *testing.T) { test(t, program) })
	}
}

func greet(ctx context.Context, client greetv1plugin.Greeter, name string) error {
	_, err := client.Greet(ctx, &greetv1.GreetRequest{Name: name})
	return err
}

func TestMessagesAreSerialized(t *testing.T) {
	eachProgram(t, func(t *testing.T, program goplugintest.Program) {
		client, _ := goplugintest.Launch(t, spec, program, goplugin.WithHostServices(secretsv1plugin.BindSecrets(fakeSecrets{})))
		req := &greetv1.GreetRequest{Name: "secret"}
		if _, err := client.Greet(t.Context(), req); err != nil || req.GetName() != "secret" {
			t.Errorf("the plugin's change to its request reached the caller: %v, %v", req, err)
		}
		if err := greet(t.Context(), client, "\xff"); err == nil {
			t.Error("a string that protobuf cannot encode was delivered")
		}
	})
}

func TestSubprocessCanExit(t *testing.T) {
	client, plugin := goplugintest.Launch(t, spec, goplugintest.Subprocess("greeter"))
	crash, ok := errors.AsType[*goplugin.CrashError](greet(t.Context(), client, "exit"))
	if !ok || crash.ExitCode != 7 || plugin.PID() == os.Getpid() {
		t.Errorf("got %v from pid %d, want exit status 7 from another process", crash, plugin.PID())
	}
}

type blockingSecrets chan struct{}

func (entered blockingSecrets) Get(ctx context.Context, _ *secretsv1.GetRequest) (*secretsv1.GetResponse, error) {
	close(entered)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestCrashFailsCallInFlight(t *testing.T) {
	eachProgram(t, func(t *testing.T, program goplugintest.Program) {
		entered, result := make(blockingSecrets), make(chan error)
		client, plugin := goplugintest.Launch(t, spec, program, goplugin.WithHostServices(secretsv1plugin.BindSecrets(entered)))
		go func() { result <- greet(t.Context(), client, "secret") }()
		<-entered
		plugin.Crash()
		for what, err := range map[string]error{"Err": plugin.Err(), "the call": <-result} {
			if _, ok := errors.AsType[*goplugin.CrashError](err); !ok {
				t.Errorf("%s = %v, want a CrashError", what, err)
			}
		}
	})
}

func TestCrashUntilBudgetIsSpent(t *testing.T) {
	eachProgram(t, func(t *testing.T, program goplugintest.Program) {
		client, plugin := goplugintest.Launch(t, spec, program,
			goplugin.WithRestart(goplugin.RestartPolicy{MaxRestarts: 3, MinBackoff: time.Millisecond}))
		for range 3 {
			plugin.Crash()
		}
		if err := greet(t.Context(), client, "Ada"); err != nil {
			t.Fatalf("after three crashes: %v", err)
		}
		plugin.Crash()
		if _, ok := errors.AsType[*goplugin.CrashError](plugin.Err()); !ok {
			t.Errorf("after four crashes, Err = %v, want a CrashError", plugin.Err())
		}
	})
}

func TestCrashAfterReload(t *testing.T) {
	_, plugin := goplugintest.Launch(t, spec, goplugintest.Subprocess("greeter"))
	if err := plugin.Reload(t.Context(), goplugintest.Executable(t, "greeter")); err != nil {
		t.Fatal(err)
	}
	plugin.Crash()
	if _, ok := errors.AsType[*goplugin.CrashError](plugin.Err()); !ok {
		t.Errorf("Err = %v, want a CrashError", plugin.Err())
	}
}

func TestCleansUp(t *testing.T) {
	eachProgram(t, func(t *testing.T, program goplugintest.Program) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		dir := t.TempDir()
		t.Setenv("TMPDIR", dir)
		var plugin *goplugintest.Plugin
		fake := simulate(func(tb testing.TB) { _, plugin = goplugintest.Launch(tb, spec, program) })
		if len(fake.failures) > 0 {
			t.Fatalf("the simulated test failed: %q", fake.failures)
		}
		if !errors.Is(plugin.Err(), goplugin.ErrClosed) {
			t.Errorf("Err = %v, want ErrClosed", plugin.Err())
		}
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
}

func TestLogsReachTheTest(t *testing.T) {
	fake := simulate(func(tb testing.TB) {
		client, _ := goplugintest.Launch(tb, spec, goplugintest.Subprocess("greeter"))
		if err := greet(tb.Context(), client, "log"); err != nil {
			t.Error(err)
		}
	})
	if got := fake.output.String(); !strings.Contains(got, `level=DEBUG msg="greeting somebody"`) {
		t.Errorf("the test's output is %q, want the plugin's debug record in it", got)
	}
}

func TestFailures(t *testing.T) {
	for want, test := range map[string]func(testing.TB){
		`no plugin is named "nobody"; call goplugintest.Main`: func(tb testing.TB) {
			goplugintest.Launch(tb, spec, goplugintest.Subprocess("nobody"))
		},
		"no-such-plugin": func(tb testing.TB) {
			goplugintest.Launch(tb, spec, goplugintest.File("./no-such-plugin"))
		},
		"path is empty": func(tb testing.TB) {
			goplugintest.Launch(tb, spec, goplugintest.File(""))
		},
		"nothing to serve": func(tb testing.TB) {
			goplugintest.Launch(tb, spec, goplugintest.InProcess())
		},
		"lost the journal": func(tb testing.TB) {
			goplugintest.Launch(tb, spec, goplugintest.Subprocess("unclean"))
		},
		"cannot crash the plugin": func(tb testing.TB) {
			_, plugin := goplugintest.Launch(tb, spec, programs["in process"])
			plugin.Crash()
			plugin.Crash()
		},
	} {
		if got := simulate(test).failures; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("failures = %q, want one with %q", got, want)
		}
	}
}

func TestTestBinaryDoesNotRunTestsAsAPlugin(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	// If Main fails to refuse the launch, the argument keeps the child from running this test again.
	_, _, err = goplugin.LaunchService(t.Context(), spec, self, goplugin.WithArgs("-test.run=^$"))
	if err == nil || !strings.Contains(err.Error(), "goplugintest.Executable") {
		t.Errorf("Launch = %v, want advice to use Executable", err)
	}
}
