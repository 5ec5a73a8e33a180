package shm

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"

	"github.com/goplugin/goplugin/internal/runtime/memory"
)

// The host makes every region, and passes it down a lane's socket once TLS has authenticated both ends:
//
//	plugin ─▶ host   through TLS   its process id, as a big-endian u32
//	host ─▶ plugin   through TLS   a random token of 16 bytes, or zeros to decline
//	plugin ─▶ host   through TLS   1, to say that its TLS will read no further
//	host ─▶ plugin   on the socket one byte, with the region's descriptor
//	plugin ─▶ host   through TLS   1 if it has mapped the region, or 0 to decline
//
// TLS does not cover a descriptor, so a process that only relayed the TLS records could take the region or substitute
// its own. The host therefore asks the kernel who holds the socket's other end, and the plugin looks for the token.

// budgetShare keeps regions to an eighth of a budget, so that they never crowd out the calls themselves.
const budgetShare = 8

// Host offers regions to one process of a plugin.
type Host struct {
	budget, share *memory.Budget
}

// NewHost returns a host whose regions count against a budget.
func NewHost(budget *memory.Budget) *Host {
	return &Host{budget: budget, share: memory.NewBudget(budget.Limit() / budgetShare)}
}

// Offer runs the host's part of the exchange. pid is the plugin's process id as far as the host knows it, which for a
// plugin in a sandbox is not the id that the plugin knows. Offer returns neither result if the lane must go on with TLS.
func (h *Host) Offer(secure io.ReadWriter, raw net.Conn, pid int) (*Conn, error) {
	var stated uint32
	if err := binary.Read(secure, binary.BigEndian, &stated); err != nil {
		return nil, err
	}
	socket, _ := raw.(*net.UnixConn)
	var conn *Conn
	var file *os.File
	var token [tokenSize]byte
	if peer := peerPID(socket); peer != 0 && (peer == int(stated) || peer == pid) {
		conn, file = h.create(socket, &token)
	}
	if _, err := secure.Write(token[:]); conn == nil {
		return nil, err
	}
	accepted, err := handOver(secure, socket, file)
	if !accepted {
		conn.unmap()
		return nil, err
	}
	return conn, nil
}

// create returns nil, and leaves the token empty, if the budget or the system has no room for a region.
func (h *Host) create(socket *net.UnixConn, token *[tokenSize]byte) (*Conn, *os.File) {
	bell, err := newBell(socket)
	if err != nil || !h.share.Take(RegionSize) {
		return nil, nil
	}
	if !h.budget.Admit(RegionSize) {
		h.share.Give(RegionSize)
		return nil, nil
	}
	giveBack := func() {
		h.budget.Give(RegionSize)
		h.share.Give(RegionSize)
	}
	file, region, err := createRegion()
	if err != nil {
		giveBack()
		return nil, nil
	}
	_, _ = rand.Read(token[:]) // It never fails.
	headerOf(region).token = *token
	host, plugin := halvesOf(region)
	host.open.Store(1)
	plugin.open.Store(1)
	conn := &Conn{bell: bell, own: host, others: plugin, unmap: func() {
		// A plugin can keep its own mapping, and must not thereby keep pages that the system charges to the host.
		host.open.Store(0)
		discardPages(region)
		unmapRegion(region)
		giveBack()
	}}
	return conn, file
}

func handOver(secure io.Reader, socket *net.UnixConn, file *os.File) (accepted bool, err error) {
	defer func() { _ = file.Close() }() // The mapping keeps the region.
	var answer [1]byte
	if _, err = io.ReadFull(secure, answer[:]); err == nil {
		err = sendRegion(socket, file)
	}
	if err == nil {
		_, err = io.ReadFull(secure, answer[:])
	}
	return err == nil && answer[0] == 1, err
}

// Accept runs the plugin's part of the exchange. It returns neither result if the lane must go on with TLS.
func Accept(secure io.ReadWriter, raw net.Conn) (*Conn, error) {
	var token [tokenSize]byte
	if err := binary.Write(secure, binary.BigEndian, uint32(os.Getpid())); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(secure, token[:]); err != nil || token == [tokenSize]byte{} {
		return nil, err
	}
	socket, ok := raw.(*net.UnixConn)
	if !ok {
		return nil, errors.New("the host offered shared memory on a socket that cannot carry it")
	}
	bell, err := newBell(socket)
	if err == nil {
		_, err = secure.Write([]byte{1})
	}
	if err != nil {
		return nil, err
	}
	region, err := receiveRegion(socket)
	if err != nil {
		return nil, err
	}
	if region != nil && !bytes.Equal(headerOf(region).token[:], token[:]) {
		unmapRegion(region)
		region = nil
	}
	if region == nil {
		_, err := secure.Write([]byte{0})
		return nil, err
	}
	if _, err := secure.Write([]byte{1}); err != nil {
		unmapRegion(region)
		return nil, err
	}
	conn := &Conn{bell: bell, unmap: func() { unmapRegion(region) }}
	conn.others, conn.own = halvesOf(region)
	return conn, nil
}
