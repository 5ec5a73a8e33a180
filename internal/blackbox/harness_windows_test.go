package blackbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/internal/testplugin/probev1/probev1plugin"
)

// This file and those for Unix give the portable tests what differs between systems. Those explain the names.
const (
	tempVariable        = "TMP"
	shortTempDir        = ""
	outputFollowsAttach = false
	measuresUsage       = true
	killedCode          = 1
	killedText          = "exit status 1"
	foreignNetwork      = "tcp"
)

var (
	killedSignal os.Signal
	kernel32     = windows.NewLazySystemDLL("kernel32.dll")
	ntdll        = windows.NewLazySystemDLL("ntdll.dll")
)

func init() {
	programs["sleep"] = func() { time.Sleep(10 * time.Minute) }
	// A console takes Ctrl-C only from a process that is attached to it, which the test must not be.
	programs["ctrl-c"] = func() {
		pid, err := strconv.Atoi(os.Args[1])
		must(err)
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
		if attached, _, err := kernel32.NewProc("AttachConsole").Call(uintptr(pid)); attached == 0 {
			panic(err)
		}
		must(windows.GenerateConsoleCtrlEvent(windows.CTRL_C_EVENT, 0))
	}
}

// batch writes a batch file, in which %SELF% is the test binary.
func (r *rig) batch(lines ...string) string {
	path := filepath.Join(r.TempDir(), "script.bat")
	lines = append([]string{"@echo off", `set SELF="` + self() + `"`}, lines...)
	r.ok(os.WriteFile(path, []byte(strings.Join(lines, "\r\n")+"\r\n"), 0o755))
	return path
}

// batchSleep is a line of a batch file that does nothing for a long time.
const batchSleep = "set " + modeVariable + "=sleep\r\n%SELF%"

func (r *rig) shim(traits string) string {
	if traits == "" {
		return r.batch("%SELF% & exit")
	}
	return r.batch("set "+modeVariable+"="+traits, "%SELF% & exit")
}

func (r *rig) hangingScript(line string) string {
	return r.batch("echo "+strings.ReplaceAll(line, "|", "^|"), batchSleep)
}

// replaceScript writes in place, since a batch file that is running is open, and so cannot be renamed over.
func (r *rig) replaceScript(path, other string) {
	r.Helper()
	content, err := os.ReadFile(other)
	r.ok(err)
	r.ok(os.WriteFile(path, content, 0o755))
}

// withProcess calls use with a handle to a process.
func withProcess(pid int, access uint32, use func(windows.Handle) error) error {
	process, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return fmt.Errorf("open process %d: %w", pid, err)
	}
	return errors.Join(use(process), windows.CloseHandle(process))
}

func (r *rig) kill(pid int) {
	r.Helper()
	r.ok(withProcess(pid, windows.PROCESS_TERMINATE, func(process windows.Handle) error {
		return windows.TerminateProcess(process, killedCode)
	}))
}

func (r *rig) freeze(pid int) { r.callOnProcess("NtSuspendProcess", pid) }
func (r *rig) thaw(pid int)   { r.callOnProcess("NtResumeProcess", pid) }

func (r *rig) callOnProcess(function string, pid int) {
	r.Helper()
	r.ok(withProcess(pid, windows.PROCESS_SUSPEND_RESUME, func(process windows.Handle) error {
		if status, _, _ := ntdll.NewProc(function).Call(uintptr(process)); status != 0 {
			return windows.NTStatus(status)
		}
		return nil
	}))
}

func gateName(pid int) *uint16 {
	return windows.StringToUTF16Ptr(fmt.Sprint("goplugin-test-gate-", pid))
}

func (r *rig) openGate(pid int) {
	r.Helper()
	gate, err := windows.OpenEvent(windows.EVENT_MODIFY_STATE, false, gateName(pid))
	r.ok(err)
	r.ok(errors.Join(windows.SetEvent(gate), windows.CloseHandle(gate)))
}

func watchGate() (await func()) {
	gate, err := windows.CreateEvent(nil, 1, 0, gateName(os.Getpid()))
	must(err)
	return func() { must(errOf(windows.WaitForSingleObject(gate, windows.INFINITE))) }
}

// program returns a command that runs one of [programs].
func (r *rig) program(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, self(), args...)
	cmd.Env = append(os.Environ(), modeVariable+"="+name)
	return cmd
}

func (r *rig) pressCtrlC(pid int) {
	r.Helper()
	cmd := r.program("ctrl-c", strconv.Itoa(pid))
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS}
	output, err := cmd.CombinedOutput()
	r.check(err == nil, "pressing Ctrl-C: %v\n%s", err, output)
}

// ownGroup gives a process a console of its own, which has no window.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}

func (r *rig) isApart(client probev1plugin.Probe, _ *goplugin.Plugin) {
	r.Helper()
	equal(r, r.do(client, &message{Op: "console"}).GetText(), "shared=false")
}

func exists(pid int) (running bool) {
	_ = withProcess(pid, windows.SYNCHRONIZE, func(process windows.Handle) error { // A process that cannot be opened is gone.
		event, err := windows.WaitForSingleObject(process, 0)
		running = event == uint32(windows.WAIT_TIMEOUT)
		return err
	})
	return running
}

// isPrivate checks that the ACL of a file or a directory names only this user and the system.
func (r *rig) isPrivate(path string) {
	r.Helper()
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	r.ok(err)
	descriptor, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	r.ok(err)
	acl, _, err := descriptor.DACL()
	r.ok(err)
	r.check(acl != nil && acl.AceCount > 0, "%s has no ACL", path)
	for i := range uint32(acl.AceCount) {
		var entry *windows.ACCESS_ALLOWED_ACE
		r.ok(windows.GetAce(acl, i, &entry))
		sid := (*windows.SID)(unsafe.Pointer(&entry.SidStart))
		r.check(sid.Equals(user.User.Sid) || sid.IsWellKnown(windows.WinLocalSystemSid), "%s is open to %v: %v", path, sid, descriptor)
	}
}

// afterHostDeath removes the socket directory itself, since the job ends every process that could.
func (r *rig) afterHostDeath() {
	r.Helper()
	r.eventually("the plugin and its child are gone", r.leftoverProcesses)
	dirs, err := filepath.Glob(filepath.Join(r.tmp, "goplugin*"))
	r.ok(err)
	for _, dir := range dirs {
		r.ok(os.RemoveAll(dir))
	}
}

func (r *rig) peakMemoryKiB(pid int) int {
	// This is PROCESS_MEMORY_COUNTERS.
	var counters struct {
		size, pageFaults uint32
		peakWorkingSet   uintptr
		_                [7]uintptr
	}
	r.ok(withProcess(pid, windows.PROCESS_QUERY_INFORMATION|windows.PROCESS_VM_READ, func(process windows.Handle) error {
		if ok, _, err := kernel32.NewProc("K32GetProcessMemoryInfo").Call(uintptr(process), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters)); ok == 0 {
			return err
		}
		return nil
	}))
	above(r, "the peak working set", counters.peakWorkingSet, 0)
	return int(counters.peakWorkingSet >> 10)
}

// leftoverProcesses reports other processes that run the test binary, as every plugin and every child of one does.
func (r *rig) leftoverProcesses() error {
	pids, size := make([]uint32, 1<<14), uint32(0)
	if err := windows.EnumProcesses(pids, &size); err != nil {
		return err
	}
	for _, pid := range pids[:size/4] {
		path := make([]uint16, windows.MAX_PATH)
		_ = withProcess(int(pid), windows.PROCESS_QUERY_LIMITED_INFORMATION, func(process windows.Handle) error { // Ours can be opened.
			return windows.QueryFullProcessImageName(process, 0, &path[0], new(uint32(len(path))))
		})
		if int(pid) != os.Getpid() && strings.EqualFold(windows.UTF16ToString(path), self()) && exists(int(pid)) {
			return fmt.Errorf("process %d is still there", pid)
		}
	}
	return nil
}

// handles yields the handles that this process could have. They are small multiples of four.
func handles(yield func(windows.Handle) bool) {
	for handle := windows.Handle(4); handle < 2048 && yield(handle); {
		handle += 4
	}
}

// countDescriptors counts files, pipes, sockets, processes and jobs. Go's own threads and events come and go.
func countDescriptors() (count int) {
	const objectTypeInformation = 2
	query := ntdll.NewProc("NtQueryObject")
	info := new(struct {
		name windows.NTUnicodeString
		_    [512]byte
	})
	for handle := range handles {
		status, _, _ := query.Call(uintptr(handle), objectTypeInformation, uintptr(unsafe.Pointer(info)), unsafe.Sizeof(*info), 0)
		if status == 0 && slices.Contains([]string{"File", "Process", "Job"}, info.name.String()) {
			count++
		}
	}
	return count
}

// sleeper cannot escape here, since the plugin's job forbids that.
func sleeper(bool) *exec.Cmd {
	cmd := exec.Command(self())
	cmd.Env = append(os.Environ(), modeVariable+"=sleep")
	return cmd
}

func hangUp() {
	for handle := range handles {
		if _, err := windows.Getpeername(handle); err == nil {
			must(windows.Shutdown(handle, windows.SHUT_RDWR))
		}
	}
}

// stdinName knows the null device as a character device that is not a console.
func stdinName() string {
	kind, err := windows.GetFileType(windows.Stdin)
	if err == nil && kind == windows.FILE_TYPE_CHAR && windows.GetConsoleMode(windows.Stdin, new(uint32)) != nil {
		return os.DevNull
	}
	return fmt.Sprint("a file of type ", kind)
}
