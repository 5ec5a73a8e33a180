package wrap_test

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/values"
	"github.com/goplugin/goplugin/wrap/testdata/values/valuesplugin"
)

func TestAllOfTheCapacityCrosses(t *testing.T) {
	added := bytes.Repeat([]byte("added"), 200_000)
	s, _ := serveSubject(t, subject{seal: func(dst, _ []byte) []byte {
		dst[:cap(dst)][cap(dst)-1] = '!'
		return append(dst, added...)
	}}, goplugin.WithMaxMessageSize(4<<20))
	buffer := bytes.Repeat([]byte{'x'}, 2<<20)
	want := slices.Concat(buffer[:3], added, buffer[3+len(added):len(buffer)-1], []byte{'!'})
	got := must(s.Seal(buffer[:3], nil))(t)
	equal(t, "whether the result is in the buffer", &got[0] == &buffer[0] && cap(got) == cap(buffer), true)
	equal(t, "whether the buffer is as in process", bytes.Equal(buffer, want), true)

	huge := make([]byte, 5<<20)
	_, err := s.Seal(huge[:3], nil)
	wantError(t, err, "slices.Clip")
	equal(t, "the code for a capacity past the limit", status.Code(err), codes.ResourceExhausted)
	must(s.Seal(slices.Clip(huge[:3]), nil))(t)
}

// The pieces have gaps between them, and separate copies of their capacities would be past the limit.
func TestPiecesOfOneBuffer(t *testing.T) {
	var seen []byte
	local := subject{hold: func(value any) {
		random, pieces := rand.New(rand.NewPCG(1, 2)), value.([][]byte)
		seen = bytes.Clone(pieces[0][:cap(pieces[0])])
		for i, piece := range pieces[:len(pieces)-1] {
			piece[random.IntN(len(piece))] = 0
			_ = append(piece, make([]byte, random.IntN(2)*random.IntN(30))...)
			piece[0] = pieces[i+1][0] + 1
		}
	}}
	remote, _ := serveSubject(t, local, goplugin.WithMaxMessageSize(1<<20))
	var buffers [2][]byte
	for i, s := range []exact.Subject{local, remote} {
		buffers[i] = bytes.Repeat([]byte("a piece, the secret;"), 1000)
		var pieces [][]byte
		for start := 0; start < len(buffers[i]); start += 20 {
			pieces = append(pieces, buffers[i][start:start+7])
		}
		must(s.Hold(pieces))(t)
	}
	equal(t, "whether the buffer is as in process", bytes.Equal(buffers[1], buffers[0]), true)
	equal(t, "whether the plugin saw the gaps", bytes.Contains(seen, []byte("secret")), false)
}

func TestWritesThatResembleTheFiller(t *testing.T) {
	s, _ := serveSubject(t, subject{
		seal: func(dst, _ []byte) []byte { return append(dst, 0xf5) },
		hold: func(value any) {
			_ = append(value.([]any)[0].([]uint64), 0xf5f5f5f5f5f5f5f5, 0)
			_ = append(value.([]any)[1].([]string), "\xf5", "\xf5\xf5", "")
		},
	})
	buffer, numbers, texts := []byte("abc"), []uint64{1, 2, 3, 4}, []string{"a", "b", "c", "d", "e"}
	must(s.Seal(buffer[:1], nil))(t)
	must(s.Hold([]any{numbers[:1], texts[:1]}))(t)
	equal(t, "the bytes", string(buffer), "a\xf5c")
	equal(t, "the numbers", numbers, []uint64{1, 0xf5f5f5f5f5f5f5f5, 0, 4})
	equal(t, "the strings", texts, []string{"a", "\xf5", "\xf5\xf5", "", "e"})

	extending, _ := serveSubject(t, subject{edit: func(doc *exact.Doc) (*exact.Doc, error) {
		return &exact.Doc{Tags: doc.Tags[:2]}, nil
	}})
	equal(t, "a slice that is extended", must(extending.Edit(&exact.Doc{Tags: []string{"a", "b"}[:1]}))(t).Tags, []string{"a", "b"})

	unused, _ := serveSubject(t, subject{seal: func(dst, _ []byte) []byte {
		_ = append(dst, 0xf5)
		return nil
	}})
	clear(buffer[1:])
	must(unused.Seal(buffer[:1], nil))(t)
	equal(t, "the bytes where there were only zeros", string(buffer), "a\xf5\x00")
}

func TestResultsReferToPartsOfArguments(t *testing.T) {
	s, _ := serveSubject(t, subject{point: func(shelf *exact.Shelf) exact.Parts {
		if shelf.Name == "local" {
			return exact.Parts{Name: &shelf.Local}
		}
		shelf.Current, shelf.ID[2] = &shelf.Grid[1][1], 7
		added := append(shelf.Rows, exact.Square{}) //nolint:gocritic // The argument keeps its length.
		return exact.Parts{Name: &shelf.Name, ID: shelf.ID[1:3], Line: shelf.Grid[1][1:], Side: &added[1].Side, Rows: &shelf.Rows}
	}})
	rows := []exact.Square{{Side: 1}, {Side: 2}}
	shelf := &exact.Shelf{Rows: rows[:1]}
	parts := must(s.Point(shelf))(t)
	for name, isOwn := range map[string]bool{
		"a field":                parts.Name == &shelf.Name,
		"an array of bytes":      &parts.ID[0] == &shelf.ID[1] && cap(parts.ID) == 3,
		"an inner array":         &parts.Line[0] == &shelf.Grid[1][1],
		"an appended element":    parts.Side == &rows[1].Side,
		"a slice":                parts.Rows == &shelf.Rows,
		"a write to an argument": shelf.Current == &shelf.Grid[1][1],
	} {
		equal(t, "whether the reference is to the caller's memory, for "+name, isOwn, true)
	}
	equal(t, "the bytes", parts.ID, []byte{0, 7})
	equal(t, "the appended element", *parts.Side, 0)

	_, err := s.Point(&exact.Shelf{Name: "local"})
	wantError(t, err, "such as a field that is left out; return a copy")
}

func TestSysOfAFile(t *testing.T) {
	info := must(os.Stat(t.TempDir()))(t)
	equal(t, "the system's data", must(copyOf(t, &exact.Doc{Info: info}))(t).Info.Sys(), info.Sys())

	other := must(fs.Stat(fstest.MapFS{"a": {Sys: circle{}}}, "a"))(t)
	_, err := copyOf(t, &exact.Doc{Info: other})
	wantError(t, err, "is a wrap_test.circle, which cannot cross; name that type in --register, or do without it")

	omitting, _ := goplugintest.Launch(t, valuesplugin.MirrorSpec, goplugintest.InProcess(valuesplugin.BindMirror(mirror{})), failOnSilent(t))
	equal(t, "what --omit leaves", must(omitting.Echo(t.Context(), values.Value{Info: other}))(t).Info.Sys(), nil)
}
