package convert

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"
	"time"
)

// A location's name does not say what its rules are: each process has its own Local, and a
// sandboxed one may have no database of zones. So a time has a fingerprint of its location, and the
// message has one note with the rules. The receiver prefers its own location of that name if the
// two agree.

const (
	// horizon is the year up to which rules are sent.
	horizon = 2100
	// The other side chooses these.
	maxLocationName, maxRules = 64, 64 << 10
)

type zone struct {
	// rules is a TZif file (RFC 8536), with no transitions if isFixed is set.
	rules   []byte
	isFixed bool
	// fingerprint is zero for a location that a name and an offset describe in full.
	fingerprint place
}

var (
	zones           cache[*time.Location, *zone]
	locationsByName cache[string, *time.Location]
	locationsByRule cache[place, *time.Location]
)

// A cache forgets all that it has when it is full.
type cache[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

func (c *cache[K, V]) load(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, ok = c.values[key]
	return value, ok
}

func (c *cache[K, V]) store(key K, value V) {
	const most = 512
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil || len(c.values) == most {
		c.values = map[K]V{}
	}
	c.values[key] = value
}

func fingerprintOf(name string, rules []byte) place {
	sum := sha256.Sum256(slices.Concat(rules, []byte(name)))
	return place(binary.LittleEndian.Uint64(sum[:]) | 1)
}

func zoneOf(location *time.Location) *zone {
	if known, ok := zones.load(location); ok {
		return known
	}
	z := new(zone)
	z.rules, z.isFixed = rulesOf(location)
	if name, _ := (time.Time{}).In(location).Zone(); !z.isFixed || name != location.String() {
		z.fingerprint = fingerprintOf(location.String(), z.rules)
	}
	zones.store(location, z)
	return z
}

// rulesOf writes a TZif file from what package time will tell of a location.
func rulesOf(location *time.Location) (rules []byte, isFixed bool) {
	var times, indexes, records, names []byte
	recordAt := func(t time.Time) []byte {
		name, offset := t.Zone()
		at := bytes.Index(names, []byte(name+"\x00"))
		if at < 0 {
			at, names = len(names), append(names, name+"\x00"...)
		}
		record := append(binary.BigEndian.AppendUint32(nil, uint32(offset)), 0, byte(at))
		if t.IsDST() {
			record[4] = 1
		}
		return record
	}
	t := time.Time{}.In(location)
	// The first record is for the time before any transition, which none may then use.
	known := [][]byte{recordAt(t)}
	for current := known[0]; ; {
		_, end := t.ZoneBounds()
		if end.IsZero() || end.Year() >= horizon {
			break
		}
		if !end.After(t) { // Past its table of transitions, a location can report the end of a leap year twice.
			end = t.Add(24 * time.Hour)
		}
		t = end
		next := recordAt(t)
		if bytes.Equal(next, current) {
			continue
		}
		index := 1 + slices.IndexFunc(known[1:], func(record []byte) bool { return bytes.Equal(record, next) })
		if index == 0 {
			index, known = len(known), append(known, next)
		}
		times = binary.BigEndian.AppendUint64(times, uint64(t.Unix()))
		indexes, current = append(indexes, byte(index)), next
	}
	records = slices.Concat(known...)
	header := func(counts ...int) []byte {
		data := append([]byte("TZif2"), make([]byte, 15+3*4)...)
		for _, count := range counts {
			data = binary.BigEndian.AppendUint32(data, uint32(count))
		}
		return data
	}
	rules = slices.Concat(header(0, 0, 0), header(len(indexes), len(known), len(names)), times, indexes, records, names)
	return rules, len(indexes) == 0
}

// A zoneSet is the locations whose rules a message has.
type zoneSet struct {
	last        *time.Location
	fingerprint place
	noted       map[place]bool
	// name and offset are those of the last time, and written is where its zone's fields are, as
	// sizes of the writer.
	name    string
	offset  int
	written span
}

// noteZone returns a location's fingerprint, and sees to it that the message has the rules.
func (e *encoder) noteZone(location *time.Location) place {
	set := &e.zones
	if location == set.last {
		return set.fingerprint
	}
	z := zoneOf(location)
	if set.last != nil {
		if set.noted == nil {
			set.noted = map[place]bool{}
		}
		set.noted[set.fingerprint] = true
	}
	if z.fingerprint != 0 && !set.noted[z.fingerprint] {
		e.notes = append(e.notes, note{at: z.fingerprint, flags: flagRules, data: z.rules})
	}
	set.last, set.fingerprint = location, z.fingerprint
	return z.fingerprint
}

// zoneFields is what a message says of a time's zone.
type zoneFields struct {
	location, zone []byte
	offset         int
	rules          place
}

// A receivedZone is the last that a decoder has seen, which the next time is likely to have too.
type receivedZone struct {
	zoneFields
	// encoded holds those fields as they came.
	encoded []byte
	name    string
	known   *time.Location
	fixed   *time.Location
}

// useZone makes a zone the decoder's last.
func (d *decoder) useZone(z *zoneFields) (err error) {
	last := &d.zone
	sameZone := bytes.Equal(z.zone, last.zone) && z.offset == last.offset
	if z.rules != last.rules || !bytes.Equal(z.location, last.location) || z.rules == 0 && !sameZone {
		last.known, err = d.location(z)
	}
	if !sameZone {
		last.name, last.fixed = Unescape(string(z.zone)), nil
	}
	last.zoneFields = *z
	return err
}

// inZone gives t the last zone's location. If that cannot be had, t gets a fixed zone that shows
// the same clock.
func (d *decoder) inZone(t time.Time) (_ time.Time, err error) {
	last := &d.zone
	if last.location == nil && last.zone == nil && last.offset == 0 {
		return t, nil
	}
	if last.known != nil {
		local := t.In(last.known)
		if name, offset := local.Zone(); name == last.name && offset == last.offset {
			return local, nil
		}
	}
	if last.fixed == nil {
		last.fixed = time.FixedZone(last.name, last.offset)
		err = d.charge(1, 2*recordCost+uintptr(len(last.name)))
	}
	return t.In(last.fixed), err
}

// location returns nil for a fixed zone, and for one that this process has no way to know.
func (d *decoder) location(z *zoneFields) (*time.Location, error) {
	name := Unescape(string(z.location))
	if z.rules == 0 {
		if bytes.Equal(z.location, z.zone) {
			return nil, nil
		}
		return loadLocation(name), nil
	}
	if known, ok := locationsByRule.load(z.rules); ok {
		return known, nil
	}
	location := loadLocation(name)
	if location == nil || zoneOf(location).fingerprint != z.rules {
		compare := func(n *note, at place) int { return cmp.Compare(n.at, at) }
		i, found := slices.BinarySearchFunc(d.rules, z.rules, compare)
		if !found {
			return location, nil // Another language has passed the time on without its note.
		}
		rules := d.rules[i].data
		if len(rules) > maxRules || len(name) > maxRules || fingerprintOf(name, rules) != z.rules {
			return nil, errMalformed
		}
		if err := d.charge(len(rules), 4); err != nil {
			return nil, err
		}
		sent, _ := time.LoadLocationFromTZData(name, rules) // The caller checks that the location fits.
		location = cmp.Or(sent, location)
	}
	locationsByRule.store(z.rules, location)
	return location, nil
}

// loadLocation returns nil if this system has no location of that name.
func loadLocation(name string) *time.Location {
	switch {
	case name == time.Local.String():
		return time.Local
	case name == "" || len(name) > maxLocationName:
		return nil
	}
	location, tried := locationsByName.load(name)
	if !tried {
		location, _ = time.LoadLocation(name) // The caller has other ways.
		locationsByName.store(name, location)
	}
	return location
}
