//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/goplugin/goplugin/internal/sandbox/supervisor"
)

// proof is a pair of sockets with which init waits until the host has read the memory of the
// plugin's process, so that the plugin has not begun if it can have no supervisor. That process
// sends the host one end, and the host closes it to agree.
type proof struct{ init, host arg }

func (m *image) arrangeProof() *proof {
	first, second := m.socketPair()
	return &proof{init: first, host: second}
}

func (m *image) askForProof(p *proof) {
	m.doing("show the plugin's process to its supervisor")
	m.send(tagProof, p.host)
}

func (m *image) awaitProof(p *proof) {
	m.doing("wait for the supervisor")
	m.call(unix.SYS_CLOSE, p.host)
	m.await(p.init)
	m.call(unix.SYS_CLOSE, p.init)
}

// hideMemory closes init's memory to the plugin. It follows the proof, since the plugin's process
// may share that memory.
func (m *image) hideMemory() {
	m.doing("hide the sandbox's own memory")
	m.call(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), zero)
}

// showMemory undoes the hiding by an earlier attempt.
func (m *image) showMemory() { m.call(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), num(1)) }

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
