package convert

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
)

// The fields of a google.protobuf.Timestamp and of a google.protobuf.Duration.
const secondsField, nanosField protowire.Number = 1, 2

func (e *encoder) seconds(seconds int64, nanos int32) {
	e.nonzero(nanosField, uint64(nanos))
	e.nonzero(secondsField, uint64(seconds))
}

func readSeconds(data []byte) (seconds int64, nanos int32, _ error) {
	s := scanner{data: data}
	for s.next() {
		switch s.number {
		case secondsField:
			seconds = int64(s.bits)
		case nanosField:
			nanos = int32(s.bits)
		}
	}
	return seconds, nanos, s.err()
}

func durationBody() *body {
	encode := func(e *encoder, value reflect.Value, _ place) error {
		d := time.Duration(value.Int())
		e.seconds(int64(d/time.Second), int32(d%time.Second))
		return nil
	}
	decode := func(_ *decoder, data []byte, value reflect.Value, _ place) error {
		seconds, nanos, err := readSeconds(data)
		// AsDuration saturates, and so does not report a value that is too large.
		d := (&durationpb.Duration{Seconds: seconds, Nanos: nanos}).AsDuration()
		if lost := seconds - int64(d/time.Second); lost < -3 || lost > 3 {
			return fmt.Errorf("%d seconds do not fit time.Duration", seconds)
		}
		value.SetInt(int64(d))
		return err
	}
	return &body{encode: encode, decode: decode}
}

// timeFields has the numbers of the fields of the message for a time.
type timeFields struct{ instant, offset, zone, location, rules protowire.Number }

func timeBody(fields protoreflect.FieldDescriptors) *body {
	number := func(name protoreflect.Name) protowire.Number { return fields.ByName(name).Number() }
	f := timeFields{number("instant"), number("utc_offset"), number("zone"), number("location"), number("rules")}
	return &body{encode: f.encode, decode: f.decode}
}

func timeAt(value reflect.Value) *time.Time { return (*time.Time)(addressOf(value)) }

func (f timeFields) encode(e *encoder, value reflect.Value, _ place) error {
	t := *timeAt(value)
	if t.Location() != time.UTC {
		f.encodeZone(e, t)
	}
	if !t.IsZero() {
		if e.depth >= maxDepth {
			return errDepth
		}
		mark := e.size()
		e.seconds(t.Unix(), int32(t.Nanosecond()))
		e.enclose(f.instant, mark)
	}
	return nil
}

// encodeZone copies the fields of the time before if it can, since most times in a message are
// alike.
func (f timeFields) encodeZone(e *encoder, t time.Time) {
	last, location := &e.zones, t.Location()
	name, offset := t.Zone()
	if location == last.last && offset == last.offset && name == last.name {
		room := e.reserve(last.written.end - last.written.start)
		copy(room, e.buffer[len(e.buffer)-last.written.end:])
		return
	}
	mark := e.size()
	if fingerprint := e.noteZone(location); fingerprint != 0 {
		e.number(f.rules, protowire.Fixed64Type, uint64(fingerprint))
	}
	e.text(f.location, location.String())
	e.text(f.zone, name)
	e.nonzero(f.offset, uint64(offset))
	last.name, last.offset, last.written = name, offset, span{mark, e.size()}
}

func (f timeFields) decode(d *decoder, data []byte, value reflect.Value, _ place) error {
	var t time.Time
	var z zoneFields
	zoneStart, s := 0, scanner{data: data}
	for s.next() {
		switch s.number {
		case f.instant:
			seconds, nanos, err := readSeconds(s.payload())
			if err != nil {
				return err
			}
			t = time.Unix(seconds, int64(nanos)).UTC()
			if s.start > 2 { // Something came before the instant.
				break
			}
			zoneStart = s.end
			if bytes.Equal(data[zoneStart:], d.zone.encoded) {
				*timeAt(value), err = d.inZone(t)
				return err
			}
		case f.offset:
			z.offset = int(int32(s.bits))
		case f.zone:
			z.zone = s.payload()
		case f.location:
			z.location = s.payload()
		case f.rules:
			z.rules = place(s.bits)
		}
	}
	d.zone.encoded = data[zoneStart:]
	err := cmp.Or(s.err(), d.useZone(&z))
	if err == nil {
		*timeAt(value), err = d.inZone(t)
	}
	return err
}
