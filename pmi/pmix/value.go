package pmix

import "github.com/golaunch/golaunch/pmi"

// Type codes.
const (
	typeNone        = 0
	typeBool        = 1
	typeByte        = 2
	typeString      = 3
	typeSize        = 4
	typePid         = 5
	typeInt         = 6
	typeI8          = 7
	typeI16         = 8
	typeI32         = 9
	typeI64         = 10
	typeUint        = 11
	typeU8          = 12
	typeU16         = 13
	typeU32         = 14
	typeU64         = 15
	typeFloat       = 16
	typeDouble      = 17
	typeTimeval     = 18
	typeTime        = 19
	typeStatus      = 20
	typeProc        = 22
	typeInfo        = 24
	typeBytes       = 27
	typePersistence = 30
	typePointer     = 31
	typeScope       = 32
	typeRange       = 33
	typeArray       = 39
	typeRank        = 40
	typeCompressed  = 42
	typeEnvar       = 46
)

// maxDepth bounds the nesting of values. An array of infos takes two levels.
const maxDepth = 16

func isFixedInteger(kind uint16) bool { return typeI8 <= kind && kind <= typeU64 && kind != typeUint }

// hasWidthCode reports whether kind is a C type that states its own width.
func hasWidthCode(kind uint16) bool {
	return kind == typeSize || kind == typePid || kind == typeInt || kind == typeUint
}

// fixedWidth returns the length of every item of a type, or 0 if they differ.
func fixedWidth(kind uint16) uint64 {
	switch kind {
	case typeBool, typeByte, typeI8, typeU8, typePersistence, typePointer, typeScope, typeRange:
		return 1
	case typeI16, typeU16:
		return 2
	case typeI32, typeU32, typeStatus, typeRank:
		return 4
	case typeI64, typeU64, typeTime:
		return 8
	case typeTimeval:
		return 16
	}
	return 0
}

// A value stays encoded until someone asks for it, since most are only skipped
// or passed on. A decoded one points into its request, and must not outlive it.
type value struct {
	kind uint16
	item []byte
}

func stringValue(s string) value { return value{typeString, message{}.string(s)} }
func bytesValue(b []byte) value  { return value{typeBytes, message{}.bytes(b)} }
func u16Value(n int) value       { return value{typeU16, message{}.u16(uint16(n))} }
func u32Value(n int) value       { return value{typeU32, message{}.u32(uint32(n))} }
func rankValue(n int) value      { return value{typeRank, message{}.u32(uint32(n))} }
func procValue(p pmi.Proc) value { return value{typeProc, message{}.proc(p)} }
func sizeValue(n uint64) value   { return value{typeSize, message{}.u16(typeU64).u64(n)} }
func trueValue() value           { return value{typeBool, []byte{1}} }

func arrayValue(items ...info) value {
	m := message{}.u16(typeInfo).size(len(items))
	for _, i := range items {
		m = m.info(i)
	}
	return value{typeArray, m}
}

// text returns the value if it is a string, and otherwise nothing.
func (v value) text() string {
	if v.kind != typeString {
		return ""
	}
	d := decoder{rest: v.item}
	return d.string()
}

// number returns the bits of an integer of any type, and otherwise 0.
// Clients do not agree with themselves on the type of a given key.
func (v value) number() uint64 {
	d := decoder{rest: v.item}
	if hasWidthCode(v.kind) {
		return d.size()
	}
	if width := fixedWidth(v.kind); width <= 8 {
		return d.fixed(width)
	}
	return 0
}

func (d *decoder) value() value {
	kind, start := d.u16(), d.rest
	d.skip(kind, 1, maxDepth)
	if d.err != nil {
		return value{}
	}
	return value{kind, start[:len(start)-len(d.rest)]}
}

// skip consumes n items of one type.
func (d *decoder) skip(kind uint16, n uint64, depth int) {
	switch {
	case n == 0 || kind == typeNone:
	case n > uint64(len(d.rest)):
		d.fail(errShort)
	case depth == 0:
		d.fail(errDepth)
	case hasWidthCode(kind):
		d.take(n * d.width()) // one code serves a whole array
	case fixedWidth(kind) > 0:
		d.take(n * fixedWidth(kind))
	default:
		for ; n > 0 && d.err == nil; n-- {
			d.skipCompound(kind, depth-1)
		}
	}
}

func (d *decoder) skipCompound(kind uint16, depth int) {
	switch kind {
	case typeString, typeFloat, typeDouble: // the last two travel as decimal text
		d.text()
	case typeBytes, typeCompressed:
		d.bytes()
	case typeProc:
		d.text()
		d.u32()
	case typeEnvar: // name, value, separator
		d.text()
		d.text()
		d.u8()
	case typeInfo:
		d.text()
		d.u32()
		d.skip(d.u16(), 1, depth)
	case typeArray:
		d.skip(d.u16(), d.size(), depth)
	default:
		d.fail(errUnknownType)
	}
}

// An info is a named argument of a request.
type info struct {
	key   string
	flags uint32
	value
}

func (d *decoder) info() info { return info{d.string(), d.u32(), d.value()} }

type infos []info

// find returns the last value with the given key, or a zero one.
func (list infos) find(key string) (v value, ok bool) {
	for _, i := range list {
		if i.key == key {
			v, ok = i.value, true
		}
	}
	return v, ok
}

func (list infos) text(key string) string {
	v, _ := list.find(key)
	return v.text()
}

func (list infos) number(key string) uint64 {
	v, _ := list.find(key)
	return v.number()
}

// flag reports whether a key is present with anything but the value false.
func (list infos) flag(key string) bool {
	v, ok := list.find(key)
	return ok && (v.kind != typeBool || v.number() != 0)
}
