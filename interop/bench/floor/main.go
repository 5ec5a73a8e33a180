// This program echoes messages of one size over TLS on a Unix socket. Its round trip is the lower bound for a call.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/goplugin/goplugin/internal/runtime/mtls"
)

func main() {
	size, err := strconv.Atoi(os.Args[2])
	check(err)
	host, err := mtls.DecodePEM(os.Args[3])
	check(err)
	identity, err := mtls.NewIdentity()
	check(err)
	listener, err := tls.Listen("unix", os.Args[1], identity.Config(func() []byte { return host }))
	check(err)
	fmt.Printf("%x\n", identity.Certificate)
	conn, err := listener.Accept()
	check(err)
	check(listener.Close())
	for message := make([]byte, size); ; {
		if _, err := io.ReadFull(conn, message); err != nil {
			return
		}
		_, err := conn.Write(message)
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
