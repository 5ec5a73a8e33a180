// Package grpc has names that clash with imports, with locals, and with each other.
package grpc

import (
	"time"

	"github.com/goplugin/goplugin/wrap/testdata/names/context"
	client "github.com/goplugin/goplugin/wrap/testdata/names/wrap"
)

type Clash interface {
	Echo(c Fields, client context.Context, grpc client.Context, a_b, aB, _ int, error string) (Fields, context.Context, client.Context, int, int, int, string)
	// EchoRequest is named like the message of Echo.
	EchoRequest(EchoRequest) (err EchoRequest, _ error)
	Get(result int) (int, error)
	GET(string) (string, error)
	Call(ClashSpec) (ClashSpec, error)
	Größe(名前 Größe) (Größe, error)
	Bool(Empty) error
}

type Fields struct {
	URL, Url, U_r_l, Url2, Url_2 string
	X, GetX                      int
	Nil                          bool
	Reset, String, ProtoReflect  string
	Message, Optional, Reserved  string
	Größe                        int
	// Log gets a message for its entries that is named like its values.
	Log   map[string]LogEntry
	List  []*Fields
	Time  Time
	When  time.Time
	Error Error
	Err   error
	Both  struct{ A, B pair }
}

type (
	EchoRequest struct{ N int }
	ClashSpec   struct{ N int }
	Größe       struct{ N int }
	LogEntry    struct{ N int }
	Time        struct{ N int }
	Error       struct{ N int }
	Empty       struct{}
	pair        struct{ N int }
)
