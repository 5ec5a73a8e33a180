package egress

import (
	"net"
	"testing"
	"time"
)

func TestListenersShareOneLimit(t *testing.T) {
	g, _ := newGateway(t, "", "", nil)
	served, finish := make(chan struct{}, maxConns+1), make(chan struct{})
	defer close(finish)
	connect := func(count int) {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		g.accept(listener, func(*net.TCPConn) {
			served <- struct{}{}
			<-finish
		})
		for range count {
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close() })
		}
	}
	connect(0) // An idle listener must take no place.
	connect(maxConns / 2)
	connect(maxConns / 2)
	for range maxConns {
		<-served
	}
	connect(1)
	select {
	case <-served:
		t.Fatalf("the gateway serves %d connections at once, want %d", maxConns+1, maxConns)
	case <-time.After(50 * time.Millisecond):
	}
	finish <- struct{}{}
	<-served
}
