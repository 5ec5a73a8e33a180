package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/windows"
)

// tree is a job object. The host holds its only handle, so the host's death ends the job.
type tree struct {
	job windows.Handle
	pid uint32
}

func (t *tree) start(cmd *exec.Cmd, outlive bool) error {
	job, err := newJob(outlive)
	if err != nil {
		return fmt.Errorf("create a job object: %w", err)
	}
	t.job = job
	// A group of its own keeps Ctrl-C from the child. It starts suspended so that
	// it can have no descendant before it is in the job.
	cmd.SysProcAttr.CreationFlags |= windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_SUSPENDED
	if err := cmd.Start(); err != nil {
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
	child, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, t.pid)
	if err != nil {
		return err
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

// These fail only if the processes are already gone.
func (t *tree) kill()    { _ = windows.TerminateJobObject(t.job, 1) }
func (t *tree) release() { _ = windows.CloseHandle(t.job) }

func (t *tree) interrupt() {
	if windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, t.pid) != nil {
		_ = windows.TerminateJobObject(t.job, interruptedExit) // A host with no console cannot ask.
	}
}

// The job needs no guard, since it ends with the host.
func (*tree) guard(Config) error { return nil }
func (*tree) unguard()           {}

// reap returns the exit of a command that has been waited for.
func (*tree) reap(cmd *exec.Cmd) Exit {
	if cmd.ProcessState == nil {
		return unknownExit
	}
	return exitOf(cmd.ProcessState)
}
