package convert

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/goplugin/goplugin/internal/runtime/memory"
	"github.com/goplugin/goplugin/internal/wrap/failure"
)

// Side is what one side of a call supplies to the conversion of its values.
type Side interface {
	// Share returns a handle for an interface or a function that is not nil, and Open sets one from
	// a handle.
	Share(value reflect.Value) (Handle, error)
	Open(handle Handle, into reflect.Value) error
	// Errors says which errors keep their identity, and what the other side may be shown of one.
	Errors() failure.Codec
	// Reserve is asked before received values take more memory.
	Reserve(size int64) error
}

// A Signature pairs a method's parameters and results with its messages.
type Signature struct {
	// TakesHandles and ReturnsHandles say whether the request and the response can hold a handle.
	TakesHandles, ReturnsHandles bool
	// IsPlain is set if, but for the error, there are only numbers, strings and structs of those.
	IsPlain bool

	request, response tuple
	// after has a member for each argument whose changes another language can report. It shares the
	// request's type.
	after *body
	// failure is the response's member for the last result, if that is an error.
	failure      *member
	errorMessage protoreflect.MessageDescriptor
	// keepsContext is set if the response has the field that [ContextNumber] describes.
	keepsContext bool
}

// A tuple is some parameters or results, as the fields of a struct.
type tuple struct {
	goType   reflect.Type
	body     *body
	hasNotes bool
}

// Signature takes the types of the parameters, without the context, and those of the results.
// Unless errorField is nil, the method's error has that field's message, whatever the response
// says.
func (c *Compiler) Signature(
	in, out []reflect.Type, request, response protoreflect.MessageDescriptor, errorField protoreflect.FieldDescriptor,
) (*Signature, error) {
	s := &Signature{
		TakesHandles:   holdsHandles(request, map[protoreflect.MessageDescriptor]bool{}),
		ReturnsHandles: holdsHandles(response, map[protoreflect.MessageDescriptor]bool{}),
		keepsContext:   response.Fields().ByNumber(ContextNumber) != nil,
	}
	err := c.compile(func() (err error) {
		if s.request, err = c.tuple(in, request); err != nil {
			return err
		}
		if s.response, err = c.tuple(out, response); err != nil {
			return err
		}
		s.after, err = c.afterBody(s.request.body, response)
		last := len(out) - 1
		if err != nil || last < 0 || out[last] != errorType {
			return err
		}
		errorField = cmp.Or(errorField, response.Fields().Get(last))
		s.failure, s.errorMessage = &s.response.body.members[last], errorField.Message()
		described, err := c.body(errorType, errorField)
		s.failure.coder = messageCoder(errorType, s.failure.number, described, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	results := s.response.body.members
	if s.failure != nil {
		results = results[:len(results)-1]
	}
	s.IsPlain = arePlain(s.request.body.members) && arePlain(results)
	return s, nil
}

func arePlain(members []member) bool {
	return all(len(members), func(i int) bool {
		m := members[i]
		return m.plain != nil || m.goType == durationType || m.fields() != nil && arePlain(m.fields())
	})
}

func holdsHandles(message protoreflect.MessageDescriptor, seen map[protoreflect.MessageDescriptor]bool) bool {
	if message == nil || seen[message] {
		return false
	}
	seen[message] = true
	for i := range message.Fields().Len() {
		if holdsHandles(message.Fields().Get(i).Message(), seen) {
			return true
		}
	}
	return isHandle(message)
}

// tuple relies on the message's fields being declared in the signature's order.
func (c *Compiler) tuple(types []reflect.Type, message protoreflect.MessageDescriptor) (tuple, error) {
	var goFields []reflect.StructField
	var members []member
	fields := message.Fields()
	isMember := func(i int) bool { return i < fields.Len() && fields.Get(i).Number() < EmptyNumber }
	if isMember(len(types)) || len(types) > 0 && !isMember(len(types)-1) {
		return tuple{}, Stale("the signature does not fit %s", message.FullName())
	}
	for i, t := range types {
		converted, err := c.field(t, fields.Get(i))
		if err != nil {
			return tuple{}, err
		}
		goFields = append(goFields, reflect.StructField{Name: "V" + strconv.Itoa(i), Type: t})
		members = append(members, member{coder: converted, index: i, exported: true, name: fields.Get(i).Name()})
	}
	goType := reflect.StructOf(goFields)
	for i := range members {
		members[i].offset = goType.Field(i).Offset
	}
	b := membersBody(members, fields.ByNumber(EmptyNumber) != nil)
	return tuple{goType: goType, body: b, hasNotes: fields.ByNumber(NotesNumber) != nil}, nil
}

func (c *Compiler) afterBody(request *body, response protoreflect.MessageDescriptor) (*body, error) {
	var members []member
	for _, m := range request.members {
		field := response.Fields().ByNumber(AfterNumber + m.number)
		if field == nil {
			continue
		}
		converted, err := c.field(m.goType, field)
		if err != nil {
			return nil, err
		}
		members = append(members, member{coder: converted, index: m.index, exported: true, name: field.Name()})
	}
	return membersBody(members, true), nil
}

// A Call converts the messages of one call, on one of its two sides.
type Call struct {
	Signature *Signature
	Side      Side
	// MaxSize is where writing a message stops with [ErrTooLarge].
	MaxSize int
	// Budget is nil unless this side is a host.
	Budget *memory.Budget
	// Args and Results are structs, whose fields are the parameters without the context, and the
	// results.
	Args, Results reflect.Value
	// Cancellable travels with the request, and says that the caller's context can end.
	Cancellable bool
	// ContextKeys travels with the request, and stands for the keys of the caller's context.
	ContextKeys []uint64
	// Context travels with the response if it is not zero: see [ContextNumber].
	Context Handle

	// inGo is set if the caller can read notes.
	inGo      bool
	originals originals
	arguments arguments
}

// Init gives a call its signature, and arguments and results that are zero.
func (c *Call) Init(s *Signature, side Side, maxSize int) {
	c.Signature, c.Side, c.MaxSize = s, side, maxSize
	c.Args, c.Results = reflect.New(s.request.goType).Elem(), reflect.New(s.response.goType).Elem()
}

// KeepsContext reports whether the method's context should outlast the call, for the sake of its
// handles.
func (s *Signature) KeepsContext() bool { return s.keepsContext }

// WriteRequest returns the message for the arguments.
func (c *Call) WriteRequest() ([]byte, error) {
	e := newEncoder(c)
	if err := c.Signature.request.body.encode(e, c.Args, inRequest); err != nil {
		return nil, err
	}
	if c.Signature.request.hasNotes {
		if err := e.noteSlices(true); err != nil {
			return nil, err
		}
		mark := e.size()
		e.writeNotes()
		e.nonzero(notesCancellable, protowire.EncodeBool(c.Cancellable && c.Signature.keepsContext))
		for _, key := range c.ContextKeys {
			e.number(notesKeys, protowire.Fixed64Type, key)
		}
		e.enclose(NotesNumber, mark)
	}
	c.originals.objects, e.objects = e.objects, nil
	return e.finish(), nil
}

// Release lets later calls use the memory that this call has needed for its records.
func (c *Call) Release() {
	objectLists.put(c.originals.objects)
	argumentLists.put(c.arguments.list)
	c.originals, c.arguments = originals{}, arguments{}
}

// newDecoder also returns the message's notes, or nil if it has none.
func (c *Call) newDecoder(data []byte) (_ *decoder, notes []byte, _ error) {
	d := &decoder{call: c, size: len(data)}
	notes, _, err := lastBytes(data, NotesNumber)
	if err != nil {
		return nil, nil, err
	}
	return d, notes, d.readNotes(notes)
}

// ReadRequest sets the arguments, which may go on using data.
func (c *Call) ReadRequest(data []byte) error {
	d, notes, err := c.newDecoder(data)
	if err != nil {
		return err
	}
	s := scanner{data: notes}
	c.inGo, c.Cancellable = notes != nil, s.find(notesCancellable, protowire.VarintType)
	c.ContextKeys = nil
	for s = (scanner{data: notes}); s.find(notesKeys, protowire.Fixed64Type); {
		if err := d.charge(2, 8); err != nil {
			return err
		}
		c.ContextKeys = append(c.ContextKeys, s.bits)
	}
	d.arguments, c.arguments = &c.arguments, arguments{noted: len(d.notes)}
	if err := c.Signature.request.body.decode(d, data, c.Args, inRequest); err != nil {
		return err
	}
	if len(c.arguments.list) == 0 {
		return nil
	}
	return c.arguments.remember(d)
}

// WriteResponse returns the message for the results, and for what has been written to the
// arguments. It calls context last, which returns the value for [Call.Context].
func (c *Call) WriteResponse(context func() (Handle, error)) ([]byte, error) {
	if err := c.arguments.checkHidden(); err != nil {
		return nil, err
	}
	e := newEncoder(c)
	if c.inGo {
		e.arguments = &c.arguments
	} else if err := c.writeAfter(e); err != nil {
		return nil, err
	}
	if err := c.Signature.response.body.encode(e, c.Results, inResponse); err != nil {
		return nil, err
	}
	mark := e.size()
	if c.inGo {
		e.inWrites = true
		if err := c.eachWrite(e.write); err != nil {
			return nil, fmt.Errorf("send a write to the arguments: %w", err)
		}
	}
	if c.Signature.response.hasNotes {
		e.keepCapacity()
		if err := e.noteSlices(false); err != nil {
			return nil, err
		}
		e.writeNotes()
	}
	if e.size() > mark {
		e.enclose(NotesNumber, mark)
	}
	for _, handle := range e.hidden {
		e.handleField(HandlesNumber, Handle{Owner: handle.Owner, ID: handle.ID})
	}
	handle, err := context()
	if err != nil {
		return nil, err
	}
	if handle.Owner != 0 {
		e.handleField(ContextNumber, handle)
	}
	return e.finish(), nil
}

// writeAfter sends each argument that has changed whole, for a caller that cannot read notes.
func (c *Call) writeAfter(e *encoder) error {
	if len(c.arguments.list) == 0 {
		return nil
	}
	changed := map[int]bool{}
	err := c.eachWrite(func(w write) error {
		changed[w.argument.parameter] = true
		return nil
	})
	if err != nil {
		return err
	}
	members := slices.Clone(c.Signature.after.members)
	members = slices.DeleteFunc(members, func(m member) bool { return !changed[m.index] })
	return membersBody(members, true).encode(e, c.Args, inResponse)
}

// ReadResponse sets the results, which may go on using data, and makes the method's writes to the
// arguments.
func (c *Call) ReadResponse(data []byte) error {
	d, notes, err := c.newDecoder(data)
	if err != nil {
		return err
	}
	d.originals = &c.originals
	p, err := c.readResults(d, data, notes)
	if err == nil && d.nesting.isEarly {
		c.Results.SetZero()
		d.redirected = nil
		for _, shared := range d.shared {
			*shared = sharedObject{}
		}
		p, err = c.readResults(d, data, notes)
	}
	if err != nil {
		return err
	}
	if c.Signature.keepsContext {
		payload, _, _ := lastBytes(data, ContextNumber) // The message has been scanned already.
		if c.Context, err = d.handle(payload); err != nil {
			return err
		}
	}
	return p.apply()
}

// readResults also returns the writes to the arguments, which it does not make.
func (c *Call) readResults(d *decoder, data, notes []byte) (patch, error) {
	p := patch{decoder: d}
	if err := d.allocateResults(notes); err != nil {
		return p, err
	}
	if err := c.Signature.response.body.decode(d, data, c.Results, inResponse); err != nil {
		return p, err
	}
	if err := p.readWrites(notes); err != nil {
		return p, err
	}
	err := c.readAfter(&p, data)
	return p, err
}

func (c *Call) readAfter(p *patch, data []byte) error {
	if len(c.Signature.after.members) == 0 {
		return nil
	}
	after := reflect.New(c.Args.Type()).Elem()
	notes := p.notes
	p.notes = nil // These fields come from other languages, so no note is about them.
	err := c.Signature.after.decode(p.decoder, data, after, inResponse)
	p.notes = notes
	if err != nil {
		return err
	}
	for i := range c.Signature.after.members {
		m := &c.Signature.after.members[i]
		if err := p.replace(m.coder, m.of(c.Args), m.of(after)); err != nil {
			return m.explain("receive", err)
		}
	}
	return nil
}
