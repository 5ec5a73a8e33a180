package blackbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// These tests are about what a plugin shares with its host by default on Windows: a console and a job object.

var pulumiProtocol = goplugin.Protocol{Preset: goplugin.PresetPulumi, Version: 1}

func init() {
	moreOps["console"] = func(*probe, context.Context, *message) (*message, error) {
		attached := make([]uint32, 256)
		_, _, _ = kernel32.NewProc("GetConsoleProcessList").Call(uintptr(unsafe.Pointer(&attached[0])), uintptr(len(attached))) // With no console, the list stays empty.
		return &message{Text: fmt.Sprintf("shared=%t", slices.Contains(attached, uint32(os.Getppid())))}, nil
	}
	moreTraits["pulumi"] = func(impl *probe) []goplugin.ServeOption {
		return []goplugin.ServeOption{probev1plugin.BindProbe(impl).At(pulumiProtocol)}
	}
	// This host reports on the console of a plugin with the traits in its argument.
	programs["console-host"] = func() {
		spec := *probev1plugin.ProbeSpec
		if strings.Contains(os.Args[1], "pulumi") {
			spec.Protocol = pulumiProtocol
		}
		client, plugin, err := goplugin.LaunchService(context.Background(), &spec, self(), mode(os.Args[1]))
		must(err)
		reply, err := client.Do(context.Background(), &message{Op: "console"})
		must(errors.Join(err, plugin.Close()))
		fmt.Println(reply.GetText())
	}
	// This host waits until the test has put it in a job. It prints its plugin's attach details, and waits to be killed.
	programs["job-host"] = func() {
		must(errOf(io.ReadAll(os.Stdin)))
		_, plugin, err := probev1plugin.LaunchProbe(context.Background(), self(), mode(""), goplugin.WithOutliveHost())
		must(err)
		details, err := plugin.AttachDetails()
		must(err)
		fmt.Println(details)
		<-plugin.Done()
	}
}

func TestPluginsConsole(t *testing.T) {
	for name, test := range map[string]struct {
		hostFlags    uint32
		traits, want string
	}{
		"host in a console": {windows.CREATE_NO_WINDOW, "", "shared=false"},
		"host with none":    {windows.DETACHED_PROCESS, "", "shared=false"},
		// Ctrl-Break is the only way to ask a Pulumi plugin to stop. Wine cannot send it, so only the sharing is checked.
		"Pulumi": {windows.CREATE_NO_WINDOW, "no-v1,pulumi", "shared=true"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			host := r.program("console-host", test.traits)
			host.SysProcAttr = &syscall.SysProcAttr{CreationFlags: test.hostFlags}
			output, err := host.CombinedOutput()
			r.contains(string(output), test.want)
			r.ok(err)
		})
	}
}

func TestCtrlCLeavesThePluginToTheHost(t *testing.T) {
	r := newRig(t)
	host := r.startHost("foreign") // A foreign plugin would not survive the event.
	r.pressCtrlC(host.Process.Pid)
	r.ok(errOf(fmt.Fprintln(host.stdin, "pid")))
	host.expectSuccess(r)
	r.ok(host.stdin.Close())
	r.ok(host.Wait())
}

// outliveJob runs a host in a job that has these limits, and ends the job. It returns the plugin's attach details.
// If logged is not empty, the first line of the host's log must have those words.
func (r *rig) outliveJob(flags uint32, logged string) (details string) {
	job, err := windows.CreateJobObject(nil, nil)
	r.ok(err)
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | flags
	r.ok(errOf(windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))))

	host := r.program("job-host")
	stdin, err := host.StdinPipe()
	r.ok(err)
	stdout, err := host.StdoutPipe()
	r.ok(err)
	stderr, err := host.StderrPipe()
	r.ok(err)
	r.ok(host.Start())
	r.ok(withProcess(host.Process.Pid, windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, func(process windows.Handle) error {
		return windows.AssignProcessToJobObject(job, process)
	}))
	r.ok(stdin.Close())
	details, err = bufio.NewReader(stdout).ReadString('\n')
	r.ok(err)
	if logged != "" {
		line, err := bufio.NewReader(stderr).ReadString('\n')
		r.ok(err)
		r.contains(line, logged)
	}
	r.ok(windows.CloseHandle(job))
	_ = host.Wait() // The job has ended the host, with a status of the system's choosing.
	return details
}

func TestPluginOutlivesTheHostsJob(t *testing.T) {
	for name, flags := range map[string]uint32{
		"on request": windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK,
		"silently":   windows.JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			client, plugin := r.launch("", goplugin.WithAttach(r.outliveJob(flags, "")))
			r.do(client, &message{Op: "log", Text: "to a pipe that nobody reads"})
			r.ok(plugin.Close())
		})
	}
}

func TestJobThatHoldsThePluginIsReported(t *testing.T) {
	r := newRig(t)
	details := r.outliveJob(0, "WARN the plugin may end with the host's job object")
	r.eventually("the job has ended the plugin", r.leftoverProcesses)
	_ = r.failLaunch(self(), "", goplugin.PhaseConnect, "check that the plugin is still running", goplugin.WithAttach(details))
}
