package convert

import (
	"fmt"
	"reflect"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
)

func durationMessage() *Field {
	return &Field{
		encode: func(_ *encoder, value reflect.Value, message protoreflect.Message) error {
			encoded, d := message.Interface().(*durationpb.Duration), time.Duration(value.Int())
			encoded.Seconds, encoded.Nanos = int64(d/time.Second), int32(d%time.Second)
			return nil
		},
		decode: func(_ References, message protoreflect.Message, value reflect.Value) error {
			encoded := message.Interface().(*durationpb.Duration)
			d := encoded.AsDuration() // It saturates, and so does not report a value that is too large.
			if lost := encoded.GetSeconds() - int64(d/time.Second); lost < -3 || lost > 3 {
				return fmt.Errorf("%d seconds do not fit time.Duration", encoded.GetSeconds())
			}
			value.SetInt(int64(d))
			return nil
		},
	}
}

func timeMessage(fields protoreflect.FieldDescriptors) *Field {
	instant, offset, zone, location := fields.ByName("instant"), fields.ByName("utc_offset"), fields.ByName("zone"), fields.ByName("location")
	return &Field{
		encode: func(_ *encoder, value reflect.Value, message protoreflect.Message) error {
			t := *value.Addr().Interface().(*time.Time)
			if !t.IsZero() {
				message.Set(instant, protoreflect.ValueOfMessage(timestamppb.New(t).ProtoReflect()))
			}
			if t.Location() != time.UTC {
				name, seconds := t.Zone()
				message.Set(offset, protoreflect.ValueOfInt32(int32(seconds)))
				message.Set(zone, protoreflect.ValueOfString(Escape(name)))
				message.Set(location, protoreflect.ValueOfString(Escape(t.Location().String())))
			}
			return nil
		},
		decode: func(_ References, message protoreflect.Message, value reflect.Value) error {
			var t time.Time
			if message.Has(instant) {
				t = message.Get(instant).Message().Interface().(*timestamppb.Timestamp).AsTime()
			}
			*value.Addr().Interface().(*time.Time) = inZone(t, Unescape(message.Get(location).String()), Unescape(message.Get(zone).String()), int(message.Get(offset).Int()))
			return nil
		},
	}
}

// inZone gives t the sender's location if that means the same here, and otherwise a fixed zone that shows the same clock.
func inZone(t time.Time, location, zone string, offset int) time.Time {
	if location == "" && zone == "" && offset == 0 {
		return t
	}
	if location != zone { // A fixed zone has one name for both.
		if known := loadLocation(location); known != nil {
			if name, seconds := t.In(known).Zone(); name == zone && seconds == offset {
				return t.In(known)
			}
		}
	}
	return t.In(time.FixedZone(zone, offset))
}

// locations saves reading a file for each value. It holds at most maxLocations names, since the other side chooses them.
var locations = struct {
	sync.Mutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{}}

const maxLocations, maxLocationName = 1024, 64

// loadLocation returns nil if this system has no location of that name.
func loadLocation(name string) *time.Location {
	switch {
	case name == time.Local.String():
		return time.Local
	case len(name) > maxLocationName:
		return nil
	}
	locations.Lock()
	defer locations.Unlock()
	location, tried := locations.byName[name]
	if !tried && len(locations.byName) < maxLocations {
		location, _ = time.LoadLocation(name) // The caller falls back to a fixed zone.
		locations.byName[name] = location
	}
	return location
}
