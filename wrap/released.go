package wrap

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/goplugin/goplugin/internal/runtime/fault"
	"github.com/goplugin/goplugin/internal/runtime/wire"
)

// checkRelease fails a call in which a peer with the first release's wrap could lose something, such
// as a write to an argument, or the difference between empty and nil.
func (x *exchange) checkRelease() error {
	if x.peer == nil || x.Signature.IsPlain || !isFirstRelease(x.peer.Latest().Hello()) {
		return nil
	}
	return errFirstRelease(x.peer.Latest().Other())
}

func errFirstRelease(other any) error {
	return fault.New(codes.FailedPrecondition, "the %v was built with a release of goplugin that loses writes to "+
		"arguments, and takes empty for nil; upgrade it, run goplugin wrap again, and rebuild it", other)
}

// isFirstRelease knows that release's Go runtime by two fields of its greeting that are now reserved.
// Its runtimes for other languages set both.
func isFirstRelease(hello *wire.Hello) bool {
	const followsChains, signsReceipts = 11, 15
	found := false
	for fields := hello.ProtoReflect().GetUnknown(); len(fields) > 0; {
		number, _, size := protowire.ConsumeField(fields)
		if size < 0 || number == signsReceipts {
			return false
		}
		found, fields = found || number == followsChains, fields[size:]
	}
	return found
}
