package convert_test

import (
	"errors"
	"io/fs"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/goplugin/goplugin/internal/wrap/convert"
	"github.com/goplugin/goplugin/internal/wrap/failure"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

// side has a budget, and no handles.
type side struct {
	convert.Side
	reserved int64
}

func (s *side) Reserve(size int64) error {
	s.reserved += size
	if s.reserved > 1<<20 {
		return errors.New("over the budget")
	}
	return nil
}

func (*side) Errors() failure.Codec {
	return failure.Codec{Sentinels: failure.Sentinels, Text: error.Error}
}

type example struct {
	request, response proto.Message
	arguments         func() []any
	// method is a function, whose signature is that of the messages.
	method any
}

var examples = map[string]example{
	"Edit": {new(exactplugin.EditRequest), new(exactplugin.EditResponse), func() []any {
		shared := &exact.Doc{Body: make([]byte, 2, 9), Tags: []string{"a", "b", "c"}[:1], Price: big.NewFloat(0.1)}
		return []any{&exact.Doc{Next: shared, Parts: append(make([]*exact.Doc, 0, 5), shared, nil), Allowed: map[string]bool{"a": true}}}
	}, func(doc *exact.Doc) (*exact.Doc, error) {
		next := doc.Next
		next.Body, next.Tags, doc.Parts = append(next.Body, 1), append(next.Tags, "d"), append(doc.Parts, new(exact.Doc))
		doc.Due, doc.Allowed["b"] = time.Unix(5, 6).In(time.FixedZone("Z", 7)), true
		return &exact.Doc{Body: next.Body[1:], Allowed: doc.Allowed, Next: next}, exact.NewQuotaError(1, &fs.PathError{Err: fs.SkipAll})
	}},
	"Seal": {new(exactplugin.SealRequest), new(exactplugin.SealResponse), func() []any {
		buffer := []byte("plaintext and room")
		return []any{buffer[:0], buffer[:9]}
	}, func(dst, _ []byte) ([]byte, error) { return append(dst, "the sealed text"...), nil }},
	"Point": {new(exactplugin.PointRequest), new(exactplugin.PointResponse), func() []any {
		return []any{&exact.Shelf{Rows: make([]exact.Square, 2, 3)}}
	}, func(shelf *exact.Shelf) (exact.Parts, error) {
		shelf.Current = &shelf.Grid[1][0]
		return exact.Parts{Name: &shelf.Name, ID: shelf.ID[1:], Line: shelf.Grid[1][:], Side: &shelf.Rows[1].Side}, nil
	}},
	"Nest": {new(exactplugin.PointRequest), new(exactplugin.PointResponse), func() []any {
		return []any{new(exact.Shelf)}
	}, func(*exact.Shelf) (exact.Parts, error) {
		shelf := &exact.Shelf{Rows: make([]exact.Square, 3)}
		return exact.Parts{ID: shelf.ID[1:], Line: shelf.Rows[1:], Side: &shelf.Grid[1][1].Side, Shelf: shelf}, nil
	}},
	"Message": {new(exactplugin.EditRequest), new(exactplugin.EditResponse), func() []any {
		list := structpb.NewListValue(&structpb.ListValue{Values: append(make([]*structpb.Value, 0, 3), structpb.NewNullValue())})
		message := &structpb.Struct{Fields: map[string]*structpb.Value{"a": list, "b": list}}
		return []any{&exact.Doc{Message: message, Parts: []*exact.Doc{{}, {}}[:1], Words: exact.NewWords([]string{"a"})}}
	}, func(doc *exact.Doc) (*exact.Doc, error) {
		list := doc.Message.Fields["a"].GetListValue()
		list.Values, doc.Message.Fields["c"] = append(list.Values, structpb.NewBoolValue(true)), list.Values[0]
		return &exact.Doc{Message: &structpb.Struct{Fields: doc.Message.Fields}, Tags: doc.Words.List()}, nil
	}},
	"Scan": {new(exactplugin.ScanRequest), new(exactplugin.ScanResponse), func() []any {
		list := []int16{1, 2}
		return []any{[]any{list, list, map[any]any{1: "a"}, &exact.Square{}}, map[string]string{"a": "b"}}
	}, func(row []any, labels map[string]string) error {
		row[0].([]int16)[1], row[1], labels["c"] = 3, map[int8][]float32{1: {2}}, "d"
		delete(labels, "a")
		return nil
	}},
}

// TestDamagedMessages checks that no message from the other side makes this side panic or take more
// than its budget, since the conversion works on memory directly.
func TestDamagedMessages(t *testing.T) {
	compiler := &convert.Compiler{
		Types:  map[string]reflect.Type{"exact_square": reflect.TypeFor[exact.Square]()},
		Errors: map[string]reflect.Type{"exact_quota_error": reflect.TypeFor[exact.QuotaError]()},
	}
	for name, e := range examples {
		t.Run(name, func(t *testing.T) {
			method := reflect.ValueOf(e.method)
			signature, err := compiler.Signature(slices.Collect(method.Type().Ins()), slices.Collect(method.Type().Outs()),
				e.request.ProtoReflect().Descriptor(), e.response.ProtoReflect().Descriptor(), nil)
			check(t, err)
			_, request := send(t, signature, e)
			response, err := serve(signature, request, method)
			check(t, err)
			random, refused := rand.New(rand.NewPCG(1, 2)), 0
			const rounds = 5000
			for range rounds {
				caller, _ := send(t, signature, e)
				if caller.ReadResponse(damage(random, response)) != nil {
					refused++
				}
				_, _ = serve(signature, damage(random, request), reflect.Value{})
			}
			if refused == 0 || refused == rounds {
				t.Errorf("%d of %d damaged responses were refused, want some but not all", refused, rounds)
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func send(t *testing.T, signature *convert.Signature, e example) (*convert.Call, []byte) {
	call := new(convert.Call)
	call.Init(signature, new(side), 1<<20)
	for i, argument := range e.arguments() {
		call.Args.Field(i).Set(reflect.ValueOf(argument))
	}
	request, err := call.WriteRequest()
	check(t, err)
	return call, request
}

// serve calls the method only if it is valid.
func serve(signature *convert.Signature, request []byte, method reflect.Value) ([]byte, error) {
	call := new(convert.Call)
	call.Init(signature, new(side), 1<<20)
	if err := call.ReadRequest(request); err != nil {
		return nil, err
	}
	if method.IsValid() {
		var args []reflect.Value
		for _, arg := range call.Args.Fields() {
			args = append(args, arg)
		}
		for i, result := range method.Call(args) {
			call.Results.Field(i).Set(result)
		}
	}
	return call.WriteResponse(func() (convert.Handle, error) { return convert.Handle{}, nil })
}

// damage changes a few bytes, or copies eight from elsewhere, which can move a note to another value.
func damage(random *rand.Rand, message []byte) []byte {
	damaged := slices.Clone(message)
	for range 1 + random.IntN(3) {
		switch at := random.IntN(len(damaged)); random.IntN(3) {
		case 0:
			damaged[at] = byte(random.Uint32())
		case 1:
			damaged[at] += byte(random.IntN(17) - 8)
		default:
			from := message[random.IntN(len(message)):]
			copy(damaged[at:], from[:min(8, len(from))])
		}
	}
	return damaged
}
