//go:build wasip1

// Guest is the benchmark's plugin as a Wasm module. Like the others, it decodes each request and encodes each reply.
// BytesValue has the layout of bench.v1.Data, whose package would bring gRPC along.
package main

import (
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// request and reply are the buffers that the host writes and reads.
var request, reply []byte

func main() {}

//go:wasmexport reserve
func reserve(size uint32) unsafe.Pointer {
	request = append(request[:0], make([]byte, size)...)
	return unsafe.Pointer(unsafe.SliceData(request))
}

// echo returns the reply's address and length, as the upper and lower halves of one number.
//
//go:wasmexport echo
func echo() uint64 {
	message := new(wrapperspb.BytesValue)
	err := proto.Unmarshal(request, message)
	if err == nil {
		reply, err = proto.MarshalOptions{}.MarshalAppend(reply[:0], message)
	}
	if err != nil {
		panic(err)
	}
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(reply))))<<32 | uint64(len(reply))
}

// readHost has the host put a reply of the given size in the buffer, and returns the reply's length.
//
//go:wasmimport host read
func readHost(size uint32, buffer unsafe.Pointer) uint32

//go:wasmexport ask
func ask() uint64 {
	request = request[:readHost(64, reserve(128))]
	return echo()
}
