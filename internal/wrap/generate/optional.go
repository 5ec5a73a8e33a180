package generate

import (
	"cmp"
	"go/token"
	"go/types"
	"math/bits"
	"slices"
	"strings"
)

// maxCombinations bounds the proxies of one interface, each of which is a type in the generated
// code.
const maxCombinations = 2048

// An optional is an interface that a proxy has only if its value does.
type optional struct {
	goType types.Type
	// methods are those that the proxy's own interface lacks.
	methods []*method
	// service is nil if package wrapio has it.
	service *service
}

// An optionalSet has a bit for each of a service's optional interfaces.
type optionalSet uint64

// A namedOptional is one interface of an --optional.
type namedOptional struct {
	flag         string
	base, goType types.Type
	used         bool
}

// These are the optional interfaces of a reader or a writer. A proxy can have any combination of
// the main ones. With the others that would make thousands, so they come alone, or as common types
// have them. A value with any other combination fails its call.
var (
	// streamInterfaces are those that make a value a reader or a writer.
	streamInterfaces = strings.Fields("Reader Writer ReaderAt WriterAt")

	mainInterfaces  = strings.Fields("Reader Writer Closer Seeker ReaderAt WriterTo WriterAt ReaderFrom")
	otherInterfaces = strings.Fields("ByteReader ByteScanner RuneReader RuneScanner StringWriter ByteWriter")
	// needs has the interface without which another is not looked for.
	needs = map[string]string{"ReaderAt": "Reader", "WriterTo": "Reader", "WriterAt": "Writer", "ReaderFrom": "Writer"}
	// commonSets each come with a Closer and without.
	commonSets = []string{
		"ByteReader", "ByteReader ByteScanner", "RuneReader", "RuneReader RuneScanner", "ByteReader RuneReader",
		"StringWriter", "ByteWriter", scanners,
		"Reader Writer ByteReader", "Reader Writer StringWriter", "Reader Seeker ByteReader",
		"Reader WriterTo ByteReader", "Writer Seeker StringWriter",
		"Writer ReaderFrom StringWriter",                      // io.Discard, and an HTTP server's response
		"StringWriter ByteWriter",                             // strings.Builder
		"Reader Writer Seeker ReaderAt WriterAt StringWriter", // afero.File
		bytesReader, bytesBuffer, bufioReader, bufioWriter, osFile,
		// An os.File passes itself on without one of these, when it copies.
		"Reader Writer Seeker ReaderAt WriterAt ReaderFrom StringWriter",
		"Reader Writer Seeker ReaderAt WriterTo WriterAt StringWriter",
	}
)

// incidentalSets are for an interface that is not a reader or a writer, whose value may be one all
// the same, most often by embedding. Every such interface pays for each set, so there are few, with
// the likeliest first. A value with any other combination fails its call.
var incidentalSets = []string{
	"Reader", "Writer", "Reader Writer", osFile, bytesBuffer, "WriterTo", "WriterTo ReaderFrom", bytesReader,
}

// unclosedSets come after those. Their values have no Close, so they are spared a proxy with one.
var unclosedSets = []string{stringsBuilder, bufioReader, bufioWriter}

// maxIncidental is the number of proxies past which an interface gets no more of those sets.
const maxIncidental = 64

const (
	osFile         = "Reader Writer Seeker ReaderAt WriterTo WriterAt ReaderFrom StringWriter"
	bytesBuffer    = "Reader Writer WriterTo ReaderFrom StringWriter ByteWriter " + scanners
	bytesReader    = "Reader Seeker ReaderAt WriterTo " + scanners
	bufioReader    = "Reader WriterTo " + scanners
	bufioWriter    = "Writer ReaderFrom StringWriter ByteWriter"
	stringsBuilder = "Writer StringWriter ByteWriter"
)

const scanners = "ByteReader ByteScanner RuneReader RuneScanner"

// fileInterfaces has the optional interfaces of each of package fs's.
var fileInterfaces = map[string][]string{
	"File": {"ReadDirFile"},
	"FS":   {"GlobFS", "ReadDirFS", "ReadFileFS", "ReadLinkFS", "StatFS", "SubFS"},
}

func (b *builder) nameOptional(elements []string) {
	var base types.Type
	lookup := func(name string) types.Type {
		object, err := b.src.lookup(name)
		switch {
		case err != nil:
			b.refuse(token.NoPos, "--optional: %v", err)
		case !types.IsInterface(object.Type()) || isGeneric(object.Type()):
			b.refuse(object.Pos(), "--optional: %s is not an interface, or is generic; name an interface, or an "+
				"alias of one", name)
		case b.checkInterface(object.Type(), site{pos: object.Pos(), name: name}):
			return object.Type()
		}
		return nil
	}
	for i, element := range elements {
		baseName, name, hasBase := strings.Cut(element, "=")
		switch {
		case hasBase:
			base = lookup(baseName)
		case i == 0:
			b.refuse(token.NoPos, "--optional %s does not say which values may have it; write it as Interface=%[1]s", element)
		default:
			name = element
		}
		if base == nil {
			continue
		}
		if t := lookup(name); t != nil {
			b.named = append(b.named, &namedOptional{flag: element, base: base, goType: t})
		}
	}
}

func methodOf(t types.Type, name string) *types.Func {
	object, _, _ := types.LookupFieldOrMethod(t, false, nil, name)
	method, _ := object.(*types.Func)
	return method
}

func implements(t, iface types.Type) bool {
	return types.Implements(t, iface.Underlying().(*types.Interface))
}

// clash returns a method that two interfaces both have with different signatures, so that no value
// has both.
func clash(a, b types.Type) *types.Func {
	for m := range b.Underlying().(*types.Interface).Methods() {
		if other := methodOf(a, m.Name()); other != nil && !types.Identical(other.Type(), m.Type()) {
			return m
		}
	}
	return nil
}

// offer adds an optional interface to a service, and returns its bit. That is 0 if every value has
// it, or none can.
func (b *builder) offer(s *service, t types.Type) optionalSet {
	// One that is served declares these in its own .proto, where other languages can serve them
	// too.
	return b.offerFrom(s, t, isNamed(t, "io", slices.Concat(mainInterfaces, otherInterfaces)...) && s.goName == "")
}

// offerFrom takes whether the interface's service is that of package wrapio.
func (b *builder) offerFrom(s *service, t types.Type, isBorrowed bool) optionalSet {
	for i, o := range s.optional {
		if types.Identical(o.goType, t) {
			return 1 << i
		}
	}
	clashes := slices.ContainsFunc(s.optional, func(o *optional) bool { return clash(o.goType, t) != nil })
	if implements(s.goType, t) || clash(s.goType, t) != nil || clashes {
		return 0
	}
	o := &optional{goType: t}
	s.optional = append(s.optional, o)
	bit := optionalSet(1) << (len(s.optional) - 1)
	if isBorrowed {
		b.schema.usesStreams = !b.schema.isStreams
		for _, m := range declaredOrder(t.Underlying().(*types.Interface)) {
			o.methods = append(o.methods, b.newMethod(s, m))
		}
		return bit
	}
	suffix := describe(t, "Optional")
	o.service = &service{goType: t, pos: s.pos, name: s.name + suffix, doc: b.typeDoc(t), base: s, suffix: suffix}
	b.schema.services = append(b.schema.services, o.service)
	b.addMethods(o.service)
	o.methods = o.service.methods
	return bit
}

// addOptional gives a service its optional interfaces, and lists their combinations with the
// largest first.
func (b *builder) addOptional(s *service) {
	sets := b.streamSets(s)
	combine := func(bit optionalSet) {
		if bit == 0 || len(sets) > maxCombinations {
			return
		}
		for _, set := range slices.Clone(sets) {
			sets = append(sets, set|bit)
		}
		slices.Sort(sets)
		sets = slices.Compact(sets)
	}
	for _, base := range []string{"File", "FS"} {
		if b.src.all["io/fs"] != nil && implements(s.goType, b.standardType("io/fs", base)) {
			for _, name := range fileInterfaces[base] {
				combine(b.offer(s, b.standardType("io/fs", name)))
			}
		}
	}
	for _, o := range b.named {
		if !types.Identical(o.base, s.goType) {
			continue
		}
		o.used = true
		bit := b.offer(s, o.goType)
		if bit == 0 && !implements(s.goType, o.goType) {
			b.refuse(s.pos, "--optional %s has a method whose name %s or another of its optional interfaces has with "+
				"another signature; remove it", o.flag, b.src.show(s.goType))
		}
		combine(bit)
	}
	// This comes last, so that it gives way to a named interface with another kind of Close.
	combine(b.offer(s, b.standardType("io", "Closer")))
	if !b.isStreamLike(s) {
		sets = b.addIncidental(s, sets)
	}
	if len(sets) > maxCombinations {
		b.refuse(s.pos, "%s has more than %d combinations of optional interfaces, and each needs a type; "+
			"declare an interface that embeds those that come together, and name that in --optional",
			b.src.show(s.goType), maxCombinations)
	}
	slices.SortFunc(sets, func(x, y optionalSet) int {
		return cmp.Or(bits.OnesCount64(uint64(y))-bits.OnesCount64(uint64(x)), cmp.Compare(x, y))
	})
	s.sets = slices.DeleteFunc(slices.Compact(sets), func(set optionalSet) bool { return set == 0 })
}

func (b *builder) isStreamLike(s *service) bool {
	return slices.ContainsFunc(streamInterfaces, func(name string) bool {
		return implements(s.goType, b.standardType("io", name))
	})
}

func setOf(names string, bit map[string]optionalSet) (set optionalSet) {
	for name := range strings.FieldsSeq(names) {
		set |= bit[name]
	}
	return set
}

// addIncidental offers the rest of io's interfaces, and adds [incidentalSets] to some combinations.
func (b *builder) addIncidental(s *service, sets []optionalSet) []optionalSet {
	bit := map[string]optionalSet{}
	for _, name := range slices.Concat(mainInterfaces, otherInterfaces) {
		bit[name] = b.offerFrom(s, b.standardType("io", name), true)
	}
	add := func(list []string, before []optionalSet) {
		for _, names := range list {
			if len(sets)+len(before) > maxIncidental {
				break
			}
			for _, set := range before {
				sets = append(sets, set|setOf(names, bit))
			}
		}
	}
	before := slices.Clone(sets)
	add(incidentalSets, before)
	add(unclosedSets, slices.DeleteFunc(before, func(set optionalSet) bool { return set&bit["Closer"] != 0 }))
	return sets
}

// streamSets returns the combinations of io's interfaces that a proxy can have, the empty one
// included.
func (b *builder) streamSets(s *service) []optionalSet {
	sets := []optionalSet{0}
	if !b.isStreamLike(s) {
		return sets
	}
	bit := map[string]optionalSet{}
	for _, name := range slices.Concat(mainInterfaces, otherInterfaces) {
		bit[name] = b.offer(s, b.standardType("io", name))
	}
	for _, name := range mainInterfaces {
		needed := bit[needs[name]]
		for _, set := range slices.Clone(sets) {
			if bit[name] != 0 && set&needed == needed {
				sets = append(sets, set|bit[name])
			}
		}
	}
	for _, names := range commonSets {
		set := setOf(names, bit)
		sets = append(sets, set, set|bit["Closer"])
	}
	return sets
}

// declareStreams makes the schema of package wrapio.
func (b *builder) declareStreams() {
	b.schema.isStreams = true
	for _, name := range slices.Concat(mainInterfaces, otherInterfaces) {
		b.handleService(b.standardType("io", name), site{name: name})
	}
	b.handleService(b.src.pkg.Types.Scope().Lookup("Bulk").Type(), site{name: "Bulk"})
	for _, name := range []string{"Reader", "ReadCloser", "Writer", "WriteCloser"} {
		s := &service{goType: b.standardType("io", name), name: name + "Stream", isStream: true}
		for _, m := range declaredOrder(s.goType.Underlying().(*types.Interface)) {
			s.methods = append(s.methods, b.newMethod(s, m))
		}
		b.schema.services = append(b.schema.services, s)
		b.addOptional(s)
	}
}
