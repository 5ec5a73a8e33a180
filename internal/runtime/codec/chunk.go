package codec

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// dataField is the number of HandleResponse.data.
const dataField = 1

// Chunk is the response to a request about a handle. Its data is in a buffer that is used again,
// since allocating one for each part of a long stream would cost more than copying the bytes does.
type Chunk struct {
	wire.HandleResponse
	// Into takes the data when the response is decoded, if the data fits.
	Into []byte
	// Pooled is the buffer from [memory.Pool] that holds the data, or nil. It is given back when
	// the response has been encoded.
	Pooled *[]byte
}

func (c *Chunk) encoded() {
	if c.Pooled != nil {
		memory.Pool.Put(c.Pooled)
		c.Data, c.Pooled = nil, nil
	}
}

// decode looks for the data at the start, where protobuf's libraries put it. Data in any other
// place is allocated as usual. The error in a response has the same limit as that of a call.
func (c *Chunk) decode(encoded []byte, maxStatus int) error {
	c.Reset()
	number, kind, tagSize := protowire.ConsumeTag(encoded)
	if number == dataField && kind == protowire.BytesType {
		data, size := protowire.ConsumeBytes(encoded[tagSize:])
		if size > 0 && len(data) <= len(c.Into) {
			copy(c.Into, data)
			c.Data = c.Into[:len(data)]
			encoded = encoded[tagSize+size:]
		}
	}
	err := proto.UnmarshalOptions{Merge: true}.Unmarshal(encoded, &c.HandleResponse)
	if err == nil && len(c.GetStatus()) > maxStatus {
		return memory.HeaderExceeded("the error of a shared value", maxStatus)
	}
	return err
}
