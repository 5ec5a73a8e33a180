package wrap_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

// cuts has ways to take two results from one array of eight elements, each as low, high and max.
var cuts = [][2][3]int{
	{{0, 8, 8}, {1, 3, 8}}, {{1, 3, 8}, {0, 8, 8}}, {{0, 5, 8}, {1, 3, 8}}, {{0, 2, 8}, {2, 4, 8}}, {{0, 2, 8}, {5, 6, 7}},
	{{0, 2, 2}, {2, 4, 8}}, {{0, 3, 8}, {0, 3, 8}}, {{0, 0, 8}, {0, 4, 8}}, {{0, 4, 6}, {4, 4, 8}}, {{0, 0, 8}, {1, 1, 8}},
	{{0, 0, 4}, {4, 4, 8}}, {{0, 0, 8}, {0, 0, 8}},
}

// cut leaves zeros where neither result has an element, since that is what the caller finds there.
func cut[T any](how [2][3]int, value T) (first, second []T) {
	array := make([]T, 8)
	first, second = array[how[0][0]:how[0][1]:how[0][2]], array[how[1][0]:how[1][1]:how[1][2]]
	for _, part := range [][]T{first, second} {
		copy(part, slices.Repeat([]T{value}, 8))
	}
	return first, second
}

// appendToEach shows all the capacity of two slices, after an append to each.
func appendToEach[T any](first, second []T, x, y T) string {
	_, _ = append(first, x), append(second, y)
	return fmt.Sprint(first, second, first[:cap(first)], second[:cap(second)])
}

func (subject) Cut(index int) (a, b []byte, c, d []int, e, f []exact.Square, _ error) {
	how := cuts[index]
	a, b = cut(how, byte(1))
	c, d = cut(how, 1)
	e, f = cut(how, exact.Square{Side: 1})
	return a, b, c, d, e, f, nil
}

func TestResultsKeepTheirCapacity(t *testing.T) {
	remote, _ := serveSubject(t, subject{})
	for i, how := range cuts {
		outcome := func(s exact.Subject) []string {
			a, b, c, d, e, f, err := s.Cut(i)
			equal(t, "the error", err, nil)
			return []string{
				appendToEach(a, b, 2, 3), appendToEach(c, d, 2, 3),
				appendToEach(e, f, exact.Square{Side: 2}, exact.Square{Side: 3}),
			}
		}
		equal(t, fmt.Sprint("the outcome for ", how), outcome(remote), outcome(subject{}))
	}
}

func TestSlicesWithinAResultKeepTheCapacityThatTheyShare(t *testing.T) {
	s, _ := serveSubject(t, subject{edit: func(*exact.Doc) (*exact.Doc, error) {
		tags, body := []string{"a", "b", "c"}, []byte("abc")
		return &exact.Doc{Tags: tags, Body: body, Next: &exact.Doc{Tags: tags[1:2], Body: body[1:2]}}, nil
	}})
	doc := must(s.Edit(nil))(t)
	_, _ = append(doc.Next.Tags, "x"), append(doc.Next.Body, 'x')
	equal(t, "the slices", fmt.Sprintf("%s %s %s %s", doc.Tags, doc.Body, doc.Next.Tags, doc.Next.Body), "[a b x] abx [b] b")
}

func TestSpareCapacityOfAResultIsNotSent(t *testing.T) {
	var response []byte
	huge := bytes.Repeat([]byte("secret"), 4<<20)
	s, _ := serveSubject(t, subject{seal: func(dst, size []byte) []byte {
		switch string(size) {
		case "small":
			return huge[:2:60]
		case "huge":
			return huge[:2]
		}
		return slices.Grow(dst, 64)
	}}, goplugin.WithMemoryBudget(8<<20), watch(func(reply any, _ error) { response = must(proto.Marshal(reply.(proto.Message)))(t) }))
	equal(t, "the room that Grow made", must(s.Seal(nil, nil))(t)[:64], make([]byte, 64))
	equal(t, "a small array", must(s.Seal(nil, []byte("small")))(t)[:60], append([]byte("se"), make([]byte, 58)...))
	equal(t, "whether the rest was sent", bytes.Contains(response, []byte("cret")), false)
	equal(t, "a part of an array that is over the budget", string(must(s.Seal(nil, []byte("huge")))(t)), "se")
}

func TestCapacityCountsAgainstTheBudget(t *testing.T) {
	s, _ := serveSubject(t, subject{seal: func(_, _ []byte) []byte { return make([]byte, 0, 1) }},
		goplugin.WithMemoryBudget(8<<20), watch(func(reply any, _ error) {
			notes := &reply.(*exactplugin.SealResponse).GoNotes
			number, _, size := protowire.ConsumeTag(*notes)
			note, _ := protowire.ConsumeBytes((*notes)[size:])
			note = protowire.AppendVarint(slices.Clone(note[:len(note)-1]), 1<<40) // The capacity comes last.
			*notes = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), note)
		}))
	_, err := s.Seal(nil, nil)
	wantOverBudget(t, "a terabyte of capacity", err)
}
