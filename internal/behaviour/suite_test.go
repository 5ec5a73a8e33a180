//go:build unix

package behaviour_test

import (
	"log"
	"os"
	"runtime"
	"testing"

	"github.com/goplugin/goplugin/internal/behaviour"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(hostVariable); path != "" {
		log.Fatal(playHost(path))
	}
	m.Run()
}

// subject is the plugin under test.
type subject struct {
	behaviour.Language
	path    string
	carrier carrier
}

func TestBehaviour(t *testing.T) {
	for _, language := range behaviour.Languages {
		t.Run(language.Name, func(t *testing.T) {
			s := subject{Language: language, path: language.Build(t, t.TempDir())}
			t.Run(string(onGRPC), s.on(onGRPC).testCarrier)
			if runtime.GOOS == "linux" || !language.LanesNeedLinux {
				t.Run(string(onLanes), s.on(onLanes).testCarrier)
				t.Run("random_calls", s.testRandomCalls)
			}
			t.Run("handles_and_processes", s.testHandlesAndProcesses)
			t.Run("output", s.testOutput)
			t.Run("launch", s.testLaunch)
			t.Run("hooks", s.testHooks)
			t.Run("stopping", s.testStopping)
			t.Run("stacks", s.testStacks)
			t.Run("restart", s.testRestart)
			t.Run("orphan", s.testOrphan)
			t.Run("command", s.testCommand)
			t.Run("sandbox", s.testSandbox)
		})
	}
}

// testCarrier tests what must be the same whatever carries a call.
func (s subject) testCarrier(t *testing.T) {
	t.Run("calls", s.testCalls)
	t.Run("errors", s.testErrors)
	t.Run("contexts", s.testContexts)
	t.Run("flow", s.testFlow)
	t.Run("host_services", s.testHostServices)
	t.Run("handles", s.testHandles)
	t.Run("places", s.testPlaces)
	t.Run("draining", s.testDraining)
	t.Run("limits", s.testLimits)
}
