package lane

import (
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// detailsKey is the trailer in which gRPC sends a status that has details.
const detailsKey = "grpc-status-details-bin"

// response is what the host has received for one call so far.
type response struct {
	result wire.LaneResult
	body   mem.BufferSlice
	// The header counts as received even if it is empty.
	hasHeader bool
	header    []*wire.Metadata
	// hasTrailer is set once the call has ended with a status from the plugin.
	hasTrailer bool
	// details, if it is set, replaces the trailer [detailsKey].
	details []byte
}

// read reads a call's frames. If it fails, the response keeps a header that has arrived.
func (r *response) read(frames *framer) (err error) {
	for early := false; ; early = true {
		r.body, err = frames.read(&r.result)
		if _, tooLarge := errors.AsType[tooLargeError](err); err != nil && !tooLarge {
			return err
		}
		// gRPC sends no header for a call that fails without having set one.
		if !early && (r.result.GetHeaderSent() || len(r.result.GetStatus()) == 0) {
			r.hasHeader, r.header = true, r.result.GetHeader()
		}
		if err != nil || !r.result.GetHeaderOnly() {
			return err
		}
		if early || len(r.body) > 0 {
			return fmt.Errorf("%w: a header has a body, or follows another header", errMalformed)
		}
	}
}

// conclude returns the call's error. As in gRPC, a reply that cannot be decoded is reported before the status.
func (r *response) conclude(decodeReply func() error) error {
	r.hasTrailer = !r.result.GetAborted()
	err := wire.UnmarshalStatus(r.result.GetStatus())
	if err == nil || len(r.body) > 0 {
		if err := decodeReply(); err != nil {
			return err
		}
	}
	if err != nil && len(status.Convert(err).Proto().GetDetails()) > 0 {
		r.details = r.result.GetStatus()
		return err
	}
	for _, entry := range r.result.GetTrailer() {
		if entry.GetKey() == detailsKey && len(entry.GetValues()) == 1 {
			return withDetails(status.Convert(err), entry.GetValues()[0])
		}
	}
	return err
}

// withDetails reads a trailer [detailsKey] that the handler has set by itself, as a gRPC client does.
func withDetails(sent *status.Status, trailer []byte) error {
	full := status.New(codes.OK, "").Proto()
	if proto.Unmarshal(trailer, full) != nil {
		return sent.Err()
	}
	if full.GetCode() != int32(sent.Code()) {
		return status.Errorf(codes.Internal, "%s mismatch: grpc-status=%v, grpc-message=%q, %[1]s=%+[4]v", detailsKey, sent.Code(), sent.Message(), full)
	}
	return status.ErrorProto(full)
}

// setMetadata fills in the targets of the options grpc.Header and grpc.Trailer.
func (r *response) setMetadata(opts []grpc.CallOption) {
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr = nil
			if r.hasHeader {
				*opt.HeaderAddr = unpack(contentType(), r.header)
			}
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = r.trailer()
		}
	}
}

func (r *response) trailer() metadata.MD {
	trailer := metadata.MD{}
	if !r.hasTrailer {
		return trailer
	}
	if !r.hasHeader {
		trailer = contentType() // With no header, the trailer carries the header's own fields.
	}
	unpack(trailer, r.result.GetTrailer())
	if r.details != nil {
		trailer[detailsKey] = []string{string(r.details)}
	}
	return trailer
}
