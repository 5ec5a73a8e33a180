package codec

import (
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

func encode(t *testing.T, response *wire.HandleResponse) []byte {
	t.Helper()
	encoded, err := proto.Marshal(response)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestChunkDecodesAsProtobufDoes(t *testing.T) {
	pieces := [][]byte{
		encode(t, &wire.HandleResponse{Data: []byte("fits")}), encode(t, &wire.HandleResponse{Data: []byte("does not fit")}),
		encode(t, &wire.HandleResponse{Eof: true}), encode(t, &wire.HandleResponse{Status: []byte("failed")}),
		{0x0a, 0}, {0x0a}, {0x0a, 9, 'a'}, {0x08, 1}, {0xff},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var encoded []byte
		for range random.IntN(4) {
			encoded = slices.Concat(encoded, pieces[random.IntN(len(pieces))])
		}
		got, want := &Chunk{Into: make([]byte, 8)}, new(wire.HandleResponse)
		err, wantErr := Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, got), proto.Unmarshal(encoded, want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&got.HandleResponse, want) {
			t.Fatalf("%x gives %v, %v; want %v, %v", encoded, &got.HandleResponse, err, want, wantErr)
		}
	}
}

func TestChunkUsesItsBuffer(t *testing.T) {
	chunk := &Chunk{Into: make([]byte, 4)}
	err := Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(encode(t, &wire.HandleResponse{Data: []byte("fits")}))}, chunk)
	if err != nil || string(chunk.Into) != "fits" {
		t.Errorf("the buffer holds %q, and the error is %v", chunk.Into, err)
	}
}
