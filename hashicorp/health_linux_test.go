package hashicorp_test

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/goplugin/goplugin"
)

func TestHealthCheckEndsAFrozenPlugin(t *testing.T) {
	p := launch(t, goplugin.WithHealthCheck(time.Millisecond, 300*time.Millisecond))
	// On a slow machine the check may have ended the plugin already, for the same reason.
	_ = syscall.Kill(p.PID(), syscall.SIGSTOP)
	<-p.Done()
	fails(t, p.Err(), "did not answer a health check")
}

func TestHealthCheckSparesABusyPlugin(t *testing.T) {
	p := launch(t, goplugin.WithHealthCheck(time.Millisecond, patience))
	equal(t, "pid", do(t, p, "slow", ""), strconv.Itoa(p.PID()))
}
