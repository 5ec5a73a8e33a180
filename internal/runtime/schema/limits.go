package schema

import (
	"iter"
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Limits says which values of a message mean the same on both sides, where a field has two types
// that share an encoding, such as int32 and int64.
type Limits struct {
	fields map[protowire.Number]fieldLimit
}

// fieldLimit has the limits of a nested message, or the two types of a scalar, or is unseen.
type fieldLimit struct {
	nested *Limits
	// unseen marks a field that may hold a handle, and that only one side has.
	unseen      bool
	left, right protoreflect.Kind
	// misfit describes the field. It never quotes the value, which may be a secret.
	misfit string
}

// Check walks an encoded message. It describes the first field whose value the two sides would read
// differently, if there is such a field. It also returns the values of the fields that may hold a
// handle, and that only one side has. Malformed data is left for the decoder to refuse.
func (l *Limits) Check(encoded []byte) (misfits []string, unseen [][]byte) {
	for field, value := range l.limited(encoded) {
		if field.unseen {
			unseen = append(unseen, value)
		} else if !field.fits(value) {
			return []string{field.misfit}, nil
		}
	}
	return nil, unseen
}

// limited yields each value that has a limit. It keeps its own stack, since the message may be a
// stranger's and of any depth.
func (l *Limits) limited(encoded []byte) iter.Seq2[fieldLimit, []byte] {
	type frame struct {
		limits *Limits
		rest   []byte
	}
	return func(yield func(fieldLimit, []byte) bool) {
		limits := l
		var outer []frame
		for len(encoded) > 0 || len(outer) > 0 {
			number, kind, size := protowire.ConsumeTag(encoded)
			if size < 0 || kind == protowire.EndGroupType {
				if len(outer) == 0 {
					return
				}
				top := outer[len(outer)-1]
				outer, limits = outer[:len(outer)-1], top.limits
				if size < 0 {
					encoded = top.rest
				} else {
					encoded = encoded[size:]
				}
				continue
			}
			encoded = encoded[size:]
			field, hasLimit := limits.fields[number]
			if kind == protowire.StartGroupType && field.nested != nil {
				outer, limits = append(outer, frame{limits: limits}), field.nested
				continue
			}
			size = protowire.ConsumeFieldValue(number, kind, encoded)
			if size < 0 {
				return
			}
			value := encoded[:size]
			encoded = encoded[size:]
			if kind == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if kind == protowire.BytesType && field.nested != nil {
				outer = append(outer, frame{limits, encoded})
				limits, encoded = field.nested, value
			} else if hasLimit && field.nested == nil && !yield(field, value) {
				return
			}
		}
	}
}

// fits takes one value, or several that are packed.
func (f fieldLimit) fits(values []byte) bool {
	if encodingOf(f.left) == protoreflect.BytesKind {
		return utf8.Valid(values)
	}
	for len(values) > 0 {
		bits, size := consumeScalar(f.left, values)
		if size < 0 {
			break
		}
		if readAs(f.left, bits) != readAs(f.right, bits) {
			return false
		}
		values = values[size:]
	}
	return true
}

func consumeScalar(kind protoreflect.Kind, data []byte) (bits uint64, size int) {
	switch encodingOf(kind) {
	case protoreflect.Fixed32Kind:
		narrow, size := protowire.ConsumeFixed32(data)
		return uint64(narrow), size
	case protoreflect.Fixed64Kind:
		return protowire.ConsumeFixed64(data)
	default:
		return protowire.ConsumeVarint(data)
	}
}

// integer holds any signed or unsigned value of 64 bits.
type integer struct {
	bits     uint64
	negative bool
}

func signed(value int64) integer { return integer{uint64(value), value < 0} }

// readAs returns the number that a decoder makes of some bits.
func readAs(kind protoreflect.Kind, bits uint64) integer {
	switch kind {
	case protoreflect.BoolKind:
		return integer{bits: min(bits, 1)}
	case protoreflect.Int32Kind, protoreflect.EnumKind, protoreflect.Sfixed32Kind:
		return signed(int64(int32(bits)))
	case protoreflect.Int64Kind, protoreflect.Sfixed64Kind:
		return signed(int64(bits))
	case protoreflect.Sint32Kind:
		return signed(protowire.DecodeZigZag(bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		return signed(protowire.DecodeZigZag(bits))
	case protoreflect.Uint32Kind:
		return integer{bits: bits & math.MaxUint32}
	default:
		return integer{bits: bits}
	}
}
