//go:build unix

package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/goplugin/goplugin"
	pb "github.com/goplugin/goplugin/internal/behaviour/behaviourv1"
	"github.com/goplugin/goplugin/internal/behaviour/behaviourv1/behaviourv1plugin"
	"github.com/goplugin/goplugin/internal/behaviour/script"
	"github.com/goplugin/goplugin/internal/runtime/handshake"
	"github.com/goplugin/goplugin/internal/runtime/process"
	"github.com/goplugin/goplugin/internal/runtime/transport"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// hostVariable makes the test binary a host of the plugin that it names.
const hostVariable = "BEHAVIOUR_HOST_OF"

// playHost keeps a plugin busy until the host is killed. The plugin inherits the host's descriptor 3.
func playHost(path string) error {
	ctx := context.Background()
	actor, _, err := behaviourv1plugin.LaunchActor(ctx, path, goplugin.WithCommand(func(cmd *exec.Cmd) error {
		cmd.ExtraFiles = []*os.File{os.NewFile(3, "witness")}
		return nil
	}))
	if err == nil {
		_, err = actor.Unary(ctx, script.Of(script.Info("in a call"), script.Hang()))
	}
	return err
}

// witnessed is a process that the test has started in a session of its own.
type witnessed struct {
	*exec.Cmd
	stdout, stderr *recorder
	// gone has a value once the process and all that inherited its descriptor 3 have ended.
	gone <-chan error
}

func startWitnessed(t *testing.T, cmd *exec.Cmd, env ...string) witnessed {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	p := witnessed{Cmd: cmd, stdout: newRecorder(), stderr: newRecorder()}
	cmd.Env, cmd.ExtraFiles = append(process.Environ(false), env...), append([]*os.File{w}, cmd.ExtraFiles...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.stdout, p.stderr, &syscall.SysProcAttr{Setsid: true}
	must(t, errors.Join(cmd.Start(), w.Close()))
	p.gone = background(func() error {
		_, err := io.Copy(io.Discard, r)
		return errors.Join(err, r.Close())
	})
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // The group is empty unless the test has failed.
		_ = cmd.Wait()                                      // Its status is that of a kill.
	})
	return p
}

func (s subject) testOrphan(t *testing.T) {
	launchEnv := func(t *testing.T) []string {
		dir, err := transport.NewDir("")
		must(t, err)
		t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
		return []string{
			"GOPLUGIN_COOKIE=behaviour", "PLUGIN_PROTOCOL_VERSIONS=1", "PLUGIN_UNIX_SOCKET_DIR=" + dir,
			setupEntry(t, &pb.Setup{OnShutdown: []*pb.Script{script.Of(script.Info("the hook ran"))}}),
		}
	}
	t.Run("the_host_is_killed", func(t *testing.T) {
		self, err := os.Executable()
		must(t, err)
		host := startWitnessed(t, exec.Command(self), hostVariable+"="+s.path)
		host.stderr.await(t, "in a call")
		must(t, host.Process.Kill())
		must(t, await(t, "the plugin to end", host.gone))
	})
	t.Run("the_lifeline_alone", func(t *testing.T) {
		// No guard and no signal is involved here, so the plugin must notice by itself.
		r, w, err := os.Pipe()
		must(t, err)
		var stat syscall.Stat_t
		must(t, syscall.Fstat(int(r.Fd()), &stat))
		cmd := exec.Command(s.path)
		cmd.ExtraFiles = []*os.File{r}
		plugin := startWitnessed(t, cmd, append(launchEnv(t), "GOPLUGIN_HOST="+handshake.HostToken("", ""), fmt.Sprint("GOPLUGIN_LIFELINE=4:", stat.Ino))...)
		line, err := handshake.Parse(plugin.stdout.await(t, "|grpc|").Message)
		must(t, err)
		conn, err := grpc.NewClient("unix:"+line.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		defer func() { must(t, conn.Close()) }()
		hello := &wire.Hello{HandleOwner: 1, Address: &wire.Address{Network: "unix", Address: line.Address + ".host"}}
		must(t, conn.Invoke(bounded(t), wire.MethodHello, hello, hello))
		if hello.GetNeedsStart() {
			must(t, conn.Invoke(bounded(t), wire.MethodStart, new(emptypb.Empty), new(emptypb.Empty)))
		}
		actor, err := behaviourv1plugin.DispenseActor(conn)
		must(t, err)
		(&session{actor: actor}).start(bounded(t), script.Unary, script.Of(script.Info("in a call"), script.Hang()))
		plugin.stderr.await(t, "in a call")

		must(t, errors.Join(r.Close(), w.Close()))
		must(t, await(t, "the plugin to end", plugin.gone))
		plugin.stderr.await(t, "the hook ran")
	})
	t.Run("a_foreign_parent_is_killed", func(t *testing.T) {
		parent := startWitnessed(t, exec.Command("/bin/sh", "-c", `"$0" & wait`, s.path), launchEnv(t)...)
		parent.stdout.await(t, "|grpc|")
		must(t, parent.Process.Kill())
		must(t, await(t, "the plugin to end", parent.gone))
		parent.stderr.await(t, "the hook ran")
	})
}
