// Guest is PID 1 of the virtual machine in which the sandbox's tests run on Debian's kernel.
// It gives them a small root directory and a delegated cgroup, runs them with its own arguments, and turns the machine off.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	delegated = "/sys/fs/cgroup/delegated"
	nobody    = 65534
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "guest runs only as PID 1 of a virtual machine")
		os.Exit(2)
	}
	mountAll()
	raiseLoopback()
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	check(err)
	fmt.Printf("guest: Linux %s", release)

	tests := exec.Command("/tests", os.Args[1:]...)
	tests.Env, tests.Stdout, tests.Stderr = []string{"CI=true", "SANDBOX_TEST_CGROUP=" + delegated}, os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: delegate()}
	fmt.Println("guest: the tests ended with the error", tests.Run())
	check(unix.IoctlSetInt(1, unix.TCSBRK, 1)) // This waits until the console has sent everything.
	check(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}

func mountAll() {
	// The kernel's first root directory cannot be pivoted away from, so a second mount of it takes its place.
	check(os.Mkdir("/second", 0o755))
	check(unix.Mount("/", "/second", "", unix.MS_BIND, ""))
	check(os.Chdir("/second"))
	check(unix.Mount(".", "/", "", unix.MS_MOVE, ""))
	check(unix.Chroot("."))
	check(os.Chmod("/", 0o755))
	for dir, kind := range map[string]string{"/proc": "proc", "/dev": "devtmpfs", "/tmp": "tmpfs", "/sys/fs/cgroup": "cgroup2"} {
		check(os.MkdirAll(dir, 0o755))
		check(unix.Mount(kind, dir, kind, 0, ""))
	}
	check(os.Mkdir("/etc", 0o755))
	check(os.WriteFile("/etc/resolv.conf", []byte("nameserver 127.0.0.2\n"), 0o644))
	check(os.Mkdir("/dev/shm", 0o755))
	check(unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""))
}

func raiseLoopback() {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	check(err)
	request, err := unix.NewIfreq("lo")
	check(err)
	request.SetUint16(unix.IFF_UP)
	check(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// delegate gives an ordinary user a cgroup, as systemd does, and returns a group below it for the tests themselves.
func delegate() int {
	check(os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+memory +cpu +pids"), 0))
	check(os.MkdirAll(delegated+"/host", 0o755))
	for _, name := range []string{"", "/cgroup.procs", "/cgroup.subtree_control", "/cgroup.threads"} {
		check(os.Chown(delegated+name, nobody, nobody))
	}
	group, err := unix.Open(delegated+"/host", unix.O_PATH|unix.O_CLOEXEC, 0)
	check(err)
	return group
}

// check panics, which ends the machine with the error on its console.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
