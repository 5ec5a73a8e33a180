package cli_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// serveLanes follows the manual's section on lanes, for a plugin whose only method there is Close.
func (e *extended) serveLanes(stream grpc.ServerStream) error {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	if e.certificate.Certificate != nil {
		listener = tls.NewListener(listener, &tls.Config{
			Certificates: []tls.Certificate{e.certificate}, ClientCAs: hostPool(),
			ClientAuth: flawed("lanes for anyone", tls.NoClientCert, tls.RequireAndVerifyClientCert),
		})
	}
	context.AfterFunc(stream.Context(), func() { _ = listener.Close() })
	err := stream.SendMsg(&wire.LaneOffer{Address: wire.AddressOf(listener.Addr()), MaxMessageSize: 1 << 20})
	for id := uint64(1); err == nil; id++ {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			context.AfterFunc(flawed("lanes outlast their offer", context.Background(), stream.Context()), func() { _ = conn.Close() })
			go serveLane(conn, id, stream)
		}
	}
	return nil
}

func serveLane(conn net.Conn, id uint64, stream grpc.ServerStream) {
	defer func() { _ = conn.Close() }()
	_, err := conn.Write(binary.BigEndian.AppendUint64([]byte{flawed[byte]("lane version", 2, 3)}, id))
	head := new(wire.LaneCall)
	read := func() (ended bool) {
		var prefix [9]byte
		if _, err = io.ReadFull(conn, prefix[:]); err != nil {
			return true
		}
		size := binary.BigEndian.Uint32(prefix[1:])
		rest := make([]byte, size+binary.BigEndian.Uint32(prefix[5:]))
		if _, err = io.ReadFull(conn, rest); err == nil && size > 0 {
			err = proto.Unmarshal(rest[:size], head)
		}
		return prefix[0]&2 != 0
	}
	for call := uint64(1); err == nil; call++ {
		ended, flags, result := read(), byte(2), new(wire.LaneResult)
		switch {
		case head.GetDeadline() != 0 && flaw("trusts the clock"):
			result.Status = wire.MarshalStatus(status.Error(codes.DeadlineExceeded, "late"))
		case head.GetMethod() != wire.MethodClose:
			result.Status = wire.MarshalStatus(status.Error(codes.Unimplemented, "no such method"))
		default:
			for !ended {
				ended = read()
			}
			flags = flawed[byte]("no response", 2, 3)
		}
		encoded := must(proto.Marshal(result))
		frame := binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(encoded)))
		_, _ = conn.Write(append(append(frame, 0, 0, 0, 0), encoded...)) // The next read reports a failure.
		if !ended {
			_ = stream.SendMsg(&wire.LaneRef{Id: id, Call: flawed("calls from zero", call-1, call)}) // As above.
		}
		for !ended {
			ended = read()
		}
	}
}
