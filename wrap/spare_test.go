package wrap_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/goplugin/goplugin/wrap/testdata/exact"
)

func whole[T any](s []T) []T { return s[:cap(s)] }

func arbitrary(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}

// spareWrites are what Hold does to the second of a list, by the first.
var spareWrites = map[string]func(any){
	"clear": func(s any) {
		lists := s.([]any)
		clear(whole(lists[0].([]bool)))
		clear(whole(lists[1].([]exact.Square)))
		clear(whole(lists[2].([]*string)))
		clear(whole(lists[3].([]any)))
		clear(whole(lists[4].([][]int)))
		clear(whole(lists[5].([]map[string]bool)))
		clear(whole(lists[6].([]time.Time))[:2])
		whole(lists[7].([]bool))[1] = true
		clear(whole(lists[8].([]exact.Flag)))
	},
	"sparse":    func(s any) { whole(s.([]byte))[1], whole(s.([]byte))[3] = 'a', 0xff },
	"magic":     func(s any) { _ = append(s.([]byte), 0x28, 0xb5, 0x2f, 0xfd, 4) },
	"text":      func(s any) { _ = append(s.([]byte), "a text that is long, and not all ASCII: é"...) },
	"arbitrary": func(s any) { copy(whole(s.([]byte)), arbitrary(cap(s.([]byte)))) },
	"half":      func(s any) { copy(whole(s.([]byte)), arbitrary(cap(s.([]byte))/2)) },
	"filler":    func(s any) { copy(whole(s.([]byte)), bytes.Repeat([]byte{0xf5}, cap(s.([]byte)))) },
}

func TestZerosInSpareCapacity(t *testing.T) {
	eachSubject(t, func(t *testing.T, s exact.Subject) {
		bools, squares, pointers := []bool{true, true}, []exact.Square{{Side: 1}, {Side: 2}}, []*string{new("a"), new("b")}
		anys, lists, maps := []any{1, 2}, [][]int{{1}, {2}}, []map[string]bool{{}, {}}
		when := time.Unix(1, 0).UTC()
		times, flags := []time.Time{when, when, when}, []bool{false, false, true}
		small := []exact.Flag{{On: true}, {On: true}, {On: true}}
		must(s.Hold([]any{"clear", []any{
			bools[:1], squares[:1], pointers[:1], anys[:0], lists[:1], maps[:1], times[:1], flags[:1], small[:1],
		}}))(t)
		equal(t, "the structs of one byte", small, make([]exact.Flag, 3))
		equal(t, "the arrays", []any{bools, squares, pointers, anys, lists, maps, times, flags}, []any{
			make([]bool, 2), make([]exact.Square, 2), make([]*string, 2), make([]any, 2), make([][]int, 2),
			make([]map[string]bool, 2), []time.Time{{}, {}, when}, []bool{false, true, true},
		})

		doc := &exact.Doc{Title: "clear", Parts: []*exact.Doc{{}, {}, {Title: "kept"}}[:1], Nothings: [][]struct{}{{}}[:0]}
		got := must(s.Edit(doc))(t)
		equal(t, "a slice of what takes no memory", got.Nothings, [][]struct{}{{{}}})
		equal(t, "a slice that was extended over a write", got.Parts, []*exact.Doc{{}, nil, {Title: "kept"}})
	})
}

func clearSpare(doc *exact.Doc) (*exact.Doc, error) {
	whole(doc.Parts)[1] = nil
	return &exact.Doc{Parts: whole(doc.Parts), Body: whole(doc.Body), Nothings: append(doc.Nothings, []struct{}{{}})}, nil
}

func reuseSpare(doc *exact.Doc) (*exact.Doc, error) {
	if doc.Next != nil {
		return whole(doc.Parts)[0], nil
	}
	whole(doc.Parts)[0].Title = ""
	return nil, nil
}

func TestUseOfAReferenceInSpareCapacityFails(t *testing.T) {
	s, old := launchScripted(t), []*exact.Doc{{Title: "old"}}
	for _, next := range []*exact.Doc{nil, {}} {
		_, err := s.Edit(&exact.Doc{Title: "reuse", Parts: old[:0], Next: next})
		wantError(t, err, "the method used a reference in the spare capacity of a slice")
	}
}

func TestBytesInSpareCapacityAreExactOrFail(t *testing.T) {
	s := launchScripted(t)
	for name, mayFail := range map[string]bool{
		"sparse": false, "magic": false, "text": false, "arbitrary": true, "half": true, "filler": true,
	} {
		for _, size := range slices.Repeat([]int{48, 64, 5000}, 20) {
			old := bytes.Repeat([]byte{'x'}, size)
			got, want := bytes.Clone(old)[:size:size], bytes.Clone(old)[:size:size]
			spareWrites[name](want[:0])
			if _, err := s.Hold([]any{name, got[:0]}); err != nil && mayFail {
				wantError(t, err, "does not show where the writing ends")
				want = old
			} else {
				equal(t, "the error", err, nil)
			}
			if !bytes.Equal(got, want) {
				t.Fatalf("after the write %q, %d bytes are not as in process", name, size)
			}
		}
	}

	for _, size := range []int{4, 7, 100} {
		old := arbitrary(size)
		got := must(s.Edit(&exact.Doc{Title: "clear", Parts: make([]*exact.Doc, 2), Body: bytes.Clone(old)[:1:size]}))(t)
		equal(t, "bytes that a result covers, and that nothing wrote", got.Body, old)
	}
}

func appendInTwo(dst, data []byte) []byte {
	half := len(data) / 2
	return append(append(dst, data[:half]...), data[half:]...)
}

// An encoder writes its header into a buffer that has been used before, and then outgrows it.
func TestAppendOutgrowsAUsedBuffer(t *testing.T) {
	s, data := launchScripted(t), arbitrary(80)
	data[0], data[20], data[39] = 0xfd, 0xc0, '.'
	for range 200 {
		got, want := bytes.Repeat([]byte{'x'}, 64), bytes.Repeat([]byte{'x'}, 64)
		equal(t, "the result", must(s.Seal(got[:0:64], data))(t), appendInTwo(want[:0:64], data))
		equal(t, "the buffer", got, want)
	}
}
