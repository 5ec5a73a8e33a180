package wrap_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"io"
	"io/fs"
	"math/big"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/goplugin/goplugin"
	"github.com/goplugin/goplugin/goplugintest"
	"github.com/goplugin/goplugin/wrap/testdata/exact"
	"github.com/goplugin/goplugin/wrap/testdata/exact/exactplugin"
)

// subject has the methods that a test gives it.
type subject struct {
	edit   func(*exact.Doc) (*exact.Doc, error)
	seal   func(dst, plaintext []byte) []byte
	count  func(fail string) (int, error)
	create func(context.Context) (io.WriteCloser, error)
	open   func(name string) exact.File
	pass   func(io.Reader) (io.Reader, error)
	point  func(*exact.Shelf) exact.Parts
	// hold may be nil.
	hold func(any)
}

func (s subject) Edit(doc *exact.Doc) (*exact.Doc, error)            { return s.edit(doc) }
func (s subject) Seal(dst, plaintext []byte) ([]byte, error)         { return s.seal(dst, plaintext), nil }
func (s subject) Count(fail string) (int, error)                     { return s.count(fail) }
func (s subject) Create(ctx context.Context) (io.WriteCloser, error) { return s.create(ctx) }
func (s subject) Open(name string) (exact.File, error)               { return s.open(name), nil }
func (s subject) Pass(r io.Reader) (io.Reader, error)                { return s.pass(r) }
func (s subject) Point(shelf *exact.Shelf) (exact.Parts, error)      { return s.point(shelf), nil }
func (subject) Pages(count int) ([]exact.Page, error)                { return make([]exact.Page, count), nil }

func (s subject) Hold(value any) (any, error) {
	if s.hold != nil {
		s.hold(value)
	}
	return value, nil
}

func (subject) Scan(row []any, labels map[string]string) error {
	row[1] = []byte("blob")
	delete(labels, "old")
	labels["new"] = "yes"
	return nil
}

func (subject) Draw(shape exact.Shape) (exact.Shape, error) {
	if square, ok := shape.(*exact.Square); ok {
		square.Side++
		return *square, nil
	}
	area, err := shape.Area()
	return exact.Square{Side: -area}, err
}

func (subject) Funcs(count int) (funcs []func() error, _ error) {
	for range count {
		funcs = append(funcs, func() error { return nil })
	}
	return funcs, nil
}

func serveSubject(t *testing.T, s subject, opts ...goplugin.LaunchOption) (exact.Subject, *goplugintest.Plugin) {
	t.Helper()
	return goplugintest.Launch(t, exactplugin.SubjectSpec, goplugintest.InProcess(exactplugin.BindSubject(s)), opts...)
}

// hostSubject returns a subject that a host serves, as its plugin has it.
func hostSubject(t *testing.T, s subject, opts ...goplugin.LaunchOption) (host exact.Subject) {
	t.Helper()
	plugin, _ := serveSubject(t, subject{create: func(ctx context.Context) (_ io.WriteCloser, err error) {
		host, err = exactplugin.DispenseSubject(goplugin.Host(ctx))
		return nil, err
	}}, append(opts, goplugin.WithHostServices(exactplugin.BindSubject(s)))...)
	must(plugin.Create(t.Context()))(t)
	return host
}

// watch shows each response to see. It also makes the calls use generated messages.
func watch(see func(reply any, err error)) goplugin.Option {
	return goplugin.WithMiddleware(goplugin.Middleware{UnaryClient: func(
		ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		err := invoke(ctx, method, req, reply, conn, opts...)
		see(reply, err)
		return err
	}})
}

// copyOf returns a document as it arrives in a plugin and comes back, with no memory in common.
func copyOf(t *testing.T, doc *exact.Doc) (*exact.Doc, error) {
	t.Helper()
	var stored *exact.Doc
	s, _ := serveSubject(t, subject{edit: func(doc *exact.Doc) (before *exact.Doc, _ error) {
		before, stored = stored, doc
		return before, nil
	}})
	if _, err := s.Edit(doc); err != nil {
		return nil, err
	}
	return s.Edit(nil)
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("the error is %v, want one with %q", err, part)
	}
}

func TestWritesToArguments(t *testing.T) {
	for name, opts := range map[string][]goplugin.LaunchOption{"plain": nil, "intercepted": {watch(func(any, error) {})}} {
		t.Run(name, func(t *testing.T) {
			s, _ := serveSubject(t, subject{edit: func(doc *exact.Doc) (*exact.Doc, error) {
				doc.Title, doc.Next.Body[1], doc.Allowed["ada"] = "new", 'a', true
				doc.Tags = append(doc.Tags, "")
				doc.Price.SetInt64(7)
				return doc.Next, io.ErrUnexpectedEOF
			}}, opts...)
			next, tags, allowed := &exact.Doc{Body: []byte("cut")}, []string{"a", "spare"}, map[string]bool{}
			doc := &exact.Doc{Tags: tags[:1], Allowed: allowed, Next: next, Price: big.NewFloat(1), Local: "mine"}
			got, err := s.Edit(doc)
			equal(t, "the error", err, io.ErrUnexpectedEOF)
			equal(t, "whether the result and the field are the caller's pointer", got == next && doc.Next == next, true)
			equal(t, "the texts", []string{doc.Title, string(next.Body), doc.Local, doc.Price.String()}, []string{"new", "cat", "mine", "7"})
			equal(t, "the caller's array", tags, []string{"a", ""})
			equal(t, "the caller's map", allowed, map[string]bool{"ada": true})

			row, labels := []any{1, nil}, map[string]string{"old": "", "kept": ""}
			equal(t, "the error of Scan", s.Scan(row, labels), nil)
			equal(t, "the row", row, []any{1, []byte("blob")})
			equal(t, "the labels", labels, map[string]string{"new": "yes", "kept": ""})
		})
	}
}

func TestUnchangedArgumentsAreNotSentBackOrWritten(t *testing.T) {
	size := -1
	doc := &exact.Doc{Title: "title", Body: make([]byte, 1<<16), Allowed: map[string]bool{"a": true}, Price: big.NewFloat(1)}
	s, _ := serveSubject(t, subject{edit: func(*exact.Doc) (*exact.Doc, error) {
		doc.Title, doc.Allowed["a"] = "changed meanwhile", false
		return nil, nil
	}}, watch(func(reply any, _ error) { size = proto.Size(reply.(*exactplugin.EditResponse)) }))
	must(s.Edit(doc))(t)
	equal(t, "the size of the response", size, 0)
	equal(t, "the title", doc.Title, "changed meanwhile")
	equal(t, "the map", doc.Allowed["a"], false)
}

func TestSealInPlace(t *testing.T) {
	aead := must(cipher.NewGCM(must(aes.NewCipher(make([]byte, 16)))(t)))(t)
	nonce := make([]byte, aead.NonceSize())
	local := subject{seal: func(dst, plaintext []byte) []byte { return aead.Seal(dst, nonce, plaintext, nil) }}
	remote, _ := serveSubject(t, local)
	for _, capacity := range []int{6, 22, 64, 1 << 20} {
		var buffers, sealed [2][]byte
		var inPlace [2]bool
		for i, s := range []exact.Subject{local, remote} {
			buffers[i] = bytes.Repeat([]byte{'x'}, capacity)
			copy(buffers[i], "secret")
			sealed[i] = must(s.Seal(buffers[i][:0], buffers[i][:6]))(t)
			inPlace[i] = &sealed[i][0] == &buffers[i][0]
		}
		equal(t, "the result", sealed[1], sealed[0])
		equal(t, "whether the buffer is as in process", bytes.Equal(buffers[1], buffers[0]), true)
		equal(t, "whether the result is in the buffer", inPlace[1], inPlace[0])
	}
}

func TestSpareCapacityIsWrittenButNotSent(t *testing.T) {
	var seen string
	s, _ := serveSubject(t, subject{seal: func(dst, _ []byte) []byte {
		seen = string(dst[:cap(dst)])
		_ = append(dst, 0, 'b')
		return nil
	}})
	buffer := []byte("a, and a secret")
	must(s.Seal(buffer[:1], nil))(t)
	equal(t, "the buffer", string(buffer), "a\x00band a secret")
	equal(t, "whether the plugin saw the rest", strings.Contains(seen, "secret"), false)
}

func TestEmptyAndNil(t *testing.T) {
	for _, want := range []*exact.Doc{{}, {Tags: []string{}, Allowed: map[string]bool{}, Body: []byte{}, Parts: []*exact.Doc{}}} {
		equal(t, "the document", must(copyOf(t, want))(t), want)
	}
}

func TestExactOrRefused(t *testing.T) {
	third := new(big.Float).SetPrec(200).SetMode(big.ToZero).Quo(big.NewFloat(1), big.NewFloat(3))
	message := must(structpb.NewStruct(map[string]any{"list": []any{1, "two"}}))(t)
	info := must(fs.Stat(fstest.MapFS{"a": {Data: []byte("abc"), Mode: 0o640, Sys: 7}}, "a"))(t)
	winter := time.Date(2020, 1, 1, 12, 0, 0, 0, must(time.LoadLocation("CET"))(t))
	got := must(copyOf(t, &exact.Doc{Price: third, Due: winter, Lossy: exact.Lossy{Value: 2}, Message: message, Info: info}))(t)
	equal(t, "a float", got.Price, third)
	equal(t, "a time half a year later", got.Due.AddDate(0, 6, 0).String(), "2020-07-01 12:00:00 +0200 CEST")
	equal(t, "a value that its text describes", got.Lossy.Value, 2)
	equal(t, "whether a message is equal", proto.Equal(got.Message, message), true)
	equal(t, "a file's information", fs.FormatFileInfo(got.Info), fs.FormatFileInfo(info))
	equal(t, "its system's part", got.Info.Sys(), any(7))

	huge := new(big.Float).SetMantExp(third, big.MaxExp-1)
	equal(t, "the order of a huge float and its copy", must(copyOf(t, &exact.Doc{Price: huge}))(t).Price.Cmp(huge), 0)

	_, err := copyOf(t, &exact.Doc{Lossy: exact.Lossy{Value: 2.5}})
	wantError(t, err, "exact.Lossy cannot cross, because UnmarshalText does not give back the value")
}

func TestZoneThatTheReceiverDoesNotHave(t *testing.T) {
	paris := must(time.LoadLocation("Europe/Paris"))(t)
	rules := append([]byte("TZif2"), make([]byte, 15+4*4)...)
	rules = append(rules, 0, 0, 0, 1, 0, 0, 0, 4, 0, 0, 14, 16, 0, 0, 'C', 'E', 'T', 0)
	rules = append(append(rules, rules...), "\nCET-1CEST,M3.5.0,M10.5.0/3\n"...)
	want := time.Date(2030, 1, 1, 12, 0, 0, 0, must(time.LoadLocationFromTZData("Nowhere/Special", rules))(t))
	got := must(copyOf(t, &exact.Doc{Due: want}))(t).Due
	equal(t, "the location", got.Location().String(), "Nowhere/Special")
	equal(t, "the time in summer", got.AddDate(0, 6, 0).String(), want.In(paris).AddDate(0, 6, 0).String())
}

type circle struct{}

func (circle) Area() (int, error) { return 3, nil }

func TestValuesInInterfaces(t *testing.T) {
	s, _ := serveSubject(t, subject{})
	for _, want := range []any{
		nil, false, 0, int8(-1), uint32(1), float32(0.1), "\xff", []byte(nil), []byte{}, time.Unix(1, 0).UTC(), time.Second,
		json.Number("1"), []string{}, map[string]any{"a": []any{nil, map[int]bool{1: true}}}, map[any]any{1: "a"},
		exact.Square{}, &exact.Square{Side: 1}, (*exact.Square)(nil), []exact.Square{{Side: 2}},
		new(""), new(int8(-1)), (*string)(nil), new([]byte("a")), new(time.Unix(1, 0).UTC()), new(time.Duration(0)), []*bool{nil, new(false)},
	} {
		equal(t, "the value", must(s.Hold(want))(t), want)
	}
	_, err := s.Hold(map[string]any{"a": circle{}})
	wantError(t, err, "a value of type wrap_test.circle cannot cross")

	scanner, _ := serveSubject(t, subject{hold: func(into any) { *into.(*string) = "scanned" }})
	var text string
	equal(t, "whether a pointer came back as itself", must(scanner.Hold(&text))(t) == any(&text), true)
	equal(t, "the write through it", text, "scanned")

	square := &exact.Square{Side: 1}
	equal(t, "a registered type", must(s.Draw(square))(t), exact.Shape(exact.Square{Side: 2}))
	equal(t, "the write to it", square.Side, 2)
	equal(t, "what came of another type", must(s.Draw(circle{}))(t), exact.Shape(exact.Square{Side: -3}))
}
