package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// tree is a job object. The host holds its only handle, so the host's death ends the job.
type tree struct {
	job windows.Handle
	pid uint32
	// config is that of the child, and sharesConsole says that the host's Ctrl-Break can reach the child.
	config        Config
	sharesConsole bool
}

// emptyLimit bounds the wait for killed processes to go, which a driver can hold up.
const emptyLimit = time.Second

func (t *tree) start(cmd *exec.Cmd, outlive bool) error {
	job, err := newJob(outlive)
	if err != nil {
		return fmt.Errorf("create a job object: %w", err)
	}
	t.job = job
	// A group of its own keeps Ctrl-C from the child. It starts suspended so that
	// it can have no descendant before it is in the job.
	cmd.SysProcAttr.CreationFlags |= windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_SUSPENDED
	t.sharesConsole = chooseConsole(cmd.SysProcAttr, t.config.Interruptible)
	start := (*exec.Cmd).Start
	if outlive {
		start = startOutsideJob
	}
	if err := start(cmd); err != nil {
		t.release()
		return err
	}
	t.pid = uint32(cmd.Process.Pid)
	if err := t.adopt(); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It reports the kill.
		t.release()
		return fmt.Errorf("put the process in a job object: %w", err)
	}
	return nil
}

// startOutsideJob keeps a child out of the job that the host is in, if that job allows it. Terminals,
// CI runners and service wrappers put programs in jobs, and end everything in the job with the program.
func startOutsideJob(cmd *exec.Cmd) error {
	unstarted, flags := *cmd, cmd.SysProcAttr.CreationFlags // A command can be started only once, even if that fails.
	cmd.SysProcAttr.CreationFlags |= windows.CREATE_BREAKAWAY_FROM_JOB
	if err := cmd.Start(); !errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return err
	}
	*cmd = unstarted
	cmd.SysProcAttr.CreationFlags = flags
	return cmd.Start()
}

var isProcessInJob = windows.NewLazySystemDLL("kernel32.dll").NewProc("IsProcessInJob")

func inAnyJob(process windows.Handle) bool {
	var result int32
	ok, _, _ := isProcessInJob.Call(uintptr(process), 0, uintptr(unsafe.Pointer(&result)))
	return ok != 0 && result != 0
}

func newJob(outlive bool) (windows.Handle, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil || outlive {
		return job, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return 0, errors.Join(err, windows.CloseHandle(job))
	}
	return job, nil
}

// adopt puts the suspended child in the job and lets it run.
func (t *tree) adopt() error {
	child, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE|windows.PROCESS_QUERY_INFORMATION, false, t.pid)
	if err != nil {
		return err
	}
	if t.config.Outlive && inAnyJob(child) {
		t.config.warn("the plugin may end with the host's job object, which lets no process leave",
			"fix", "start the host outside the job, or give the job JOB_OBJECT_LIMIT_BREAKAWAY_OK")
	}
	if err := errors.Join(windows.AssignProcessToJobObject(t.job, child), windows.CloseHandle(child)); err != nil {
		return err
	}
	// os/exec does not keep the first thread's handle, so look the thread up.
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(snapshot) }()
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	err = windows.Thread32First(snapshot, &entry)
	for err == nil && entry.OwnerProcessID != t.pid {
		err = windows.Thread32Next(snapshot, &entry)
	}
	if err != nil {
		return err
	}
	thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
	if err != nil {
		return err
	}
	_, err = windows.ResumeThread(thread)
	return errors.Join(err, windows.CloseHandle(thread))
}

// kill fails only if the processes are already gone.
func (t *tree) kill() { _ = windows.TerminateJobObject(t.job, killedExit) }

// release waits for the killed processes to go. Until then Windows lets nobody replace their programs or remove their files.
func (t *tree) release() {
	for deadline := time.Now().Add(emptyLimit); t.hasProcesses() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // A job has no event for this that is sure to arrive.
	}
	_ = windows.CloseHandle(t.job) // The handle is open.
}

func (t *tree) hasProcesses() bool {
	// This is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION.
	var accounts struct {
		_               [4]int64
		_               [2]uint32
		activeProcesses uint32
		_               uint32
	}
	err := windows.QueryInformationJobObject(t.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(&accounts)), uint32(unsafe.Sizeof(accounts)), nil)
	return err == nil && accounts.activeProcesses > 0
}

func (t *tree) interrupt() {
	if !t.sharesConsole || windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, t.pid) != nil {
		_ = windows.TerminateJobObject(t.job, forcedExit) // Without a shared console there is no way to ask.
	}
}

// guard starts no process, since the job ends with the host.
func (t *tree) guard(config Config) error {
	t.config = config
	return nil
}

func (*tree) unguard() {}

// reap returns the exit of a command that has been waited for.
func (*tree) reap(cmd *exec.Cmd) Exit {
	if cmd.ProcessState == nil {
		return unknownExit
	}
	return exitOf(cmd.ProcessState)
}

// awaitExit leaves the waiting to the caller's own wait, which holds a thread.
func awaitExit(*os.Process) {}
