package real_test

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"example.com/real/realplugin"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
)

func serveStores() {
	store := raft.NewInmemStore()
	goplugin.Serve(realplugin.BindLogs(store), realplugin.BindStable(store))
}

// machine passes on each command that is committed.
type machine struct {
	raft.FSM
	applied chan string
}

func (m machine) Apply(log *raft.Log) any {
	m.applied <- string(log.Data)
	return nil
}

func TestRaft(t *testing.T) {
	const commands = 50
	var servers []raft.Server
	var transports []*raft.InmemTransport
	for i := range 3 {
		address, transport := raft.NewInmemTransport("")
		for _, other := range transports {
			transport.Connect(other.LocalAddr(), other)
			other.Connect(address, transport)
		}
		servers, transports = append(servers, raft.Server{ID: raft.ServerID(fmt.Sprint(i)), Address: address}), append(transports, transport)
	}
	leaders := make(chan *raft.Raft, 100)
	var machines []machine
	for i, server := range servers {
		logs, plugin := goplugintest.Launch(t, realplugin.LogsSpec, goplugintest.Subprocess("stores"))
		stable, err := realplugin.DispenseStable(plugin.Plugin)
		check(t, err)
		config, snapshots := raft.DefaultConfig(), raft.NewInmemSnapshotStore()
		config.LocalID, config.LogOutput = server.ID, io.Discard
		check(t, raft.BootstrapCluster(config, logs, stable, snapshots, transports[i], raft.Configuration{Servers: servers}))
		machines = append(machines, machine{applied: make(chan string, commands)})
		node, err := raft.NewRaft(config, machines[i], logs, stable, snapshots, transports[i])
		check(t, err)
		t.Cleanup(func() { check(t, node.Shutdown().Error()) })
		go func() {
			select {
			case <-node.LeaderCh():
				leaders <- node
			case <-t.Context().Done():
			}
		}()
	}
	leader := await(t, "a leader", leaders)
	for n := range commands {
		check(t, leader.Apply([]byte(fmt.Sprint(n)), time.Minute).Error())
	}
	for i, m := range machines {
		for n := range commands {
			if got := await(t, "a command", m.applied); got != fmt.Sprint(n) {
				t.Fatalf("node %d applied %q, want %d", i, got, n)
			}
		}
	}
}

func await[T any](t *testing.T, what string, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(time.Minute):
		t.Fatalf("timed out waiting for %s", what)
	}
	return event
}
