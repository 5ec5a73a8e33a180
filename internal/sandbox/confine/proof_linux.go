//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
)

// hideMemory closes the memory that the trampoline, init and the plugin's process share, so that the
// plugin never reaches it. Before Linux 5.16 it also keeps the trampoline alive when a filter of the
// system's kills init: a core dump there ends every process that shares the memory.
func (m *image) hideMemory() {
	m.doing("hide the sandbox's own memory")
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), zero, num(ownCall))
}

func (m *image) showMemory() { m.call(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), num(1)) }

// whileProving has the host try to read the process's memory during the steps that add adds, so that
// the plugin has not begun if it can have no supervisor. The host gets a socket, and closes it to agree.
func (m *image) whileProving(add func()) {
	ours, theirs := m.socketPair()
	m.doing("show the plugin's process to its supervisor")
	m.showMemory()
	m.send(tagProof, theirs)
	add()
	m.doing("wait for the supervisor")
	m.await(ours)
	m.hideMemory()
}

// prove runs at every launch, since the host may gain a filter, and Yama a stricter setting.
func (a *attempt) prove(socket, pid int) error {
	refusal := supervisor.CheckAccess(pid)
	if refusal == nil || errors.Is(refusal, unix.ESRCH) { // A process that has ended reports why.
		closeFD(socket)
		return nil
	}
	a.held.add(func() { closeFD(socket) })
	return readMachine().explainMemory(refusal)
}
