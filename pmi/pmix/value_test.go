package pmix

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
)

var knownTypes = []uint16{
	typeNone, typeBool, typeByte, typeString, typeSize, typePid, typeInt, typeI8, typeI16, typeI32, typeI64,
	typeUint, typeU8, typeU16, typeU32, typeU64, typeFloat, typeDouble, typeTimeval, typeTime, typeStatus, typeProc,
	typeBytes, typePersistence, typePointer, typeScope, typeRange, typeRank, typeCompressed, typeEnvar,
	typeInfo, typeArray, // last, since they nest
}

type generator struct{ *rand.Rand }

func (g generator) raw(n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(g.UintN(4)) // NULs are frequent
	}
	return string(b)
}

func (g generator) word() string { return g.raw(g.IntN(9)) }

func (g generator) kind(depth int) uint16 {
	flat := len(knownTypes) - 2
	if depth > 0 && g.IntN(2) == 0 {
		return knownTypes[flat+g.IntN(2)]
	}
	return knownTypes[g.IntN(flat)]
}

func (g generator) value(depth int) value {
	kind := g.kind(depth)
	return value{kind, g.items(nil, kind, 1, depth)}
}

func (g generator) items(m message, kind uint16, n, depth int) message {
	if hasWidthCode(kind) && n > 0 {
		return m.u16(typeU32).raw(g.raw(4 * n))
	}
	for range n {
		switch kind {
		case typeString, typeFloat, typeDouble:
			m = m.string(g.word())
		case typeBytes, typeCompressed:
			m = m.bytes([]byte(g.word()))
		case typeProc:
			m = m.string(g.word()).u32(g.Uint32())
		case typeEnvar:
			m = m.string(g.word()).string(g.word()).u8(':')
		case typeInfo:
			m = m.info(info{g.word(), g.Uint32(), g.value(depth - 1)})
		case typeArray:
			inner, count := g.kind(depth-1), g.IntN(4)
			m = g.items(m.u16(inner).size(count), inner, count, depth-1)
		default:
			m = m.raw(g.raw(int(fixedWidth(kind))))
		}
	}
	return m
}

func sameValue(a, b value) bool { return a.kind == b.kind && bytes.Equal(a.item, b.item) }

func TestValuesSurviveTheWireAndTheNameStore(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for range 5000 {
		want := info{g.word(), g.Uint32(), g.value(5)}
		d := decoder{rest: message{}.info(want).raw("next")}
		got := d.info()
		if got.key != want.key || got.flags != want.flags || !sameValue(got.value, want.value) || string(d.rest) != "next" {
			t.Fatalf("got %v (%v), want %v", got, d.err, want)
		}
		if got := storedValue(storedForm(want.value)); !sameValue(got, want.value) {
			t.Fatalf("stored %v, got %v", want.value, got)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	v := trueValue()
	for range maxDepth {
		v = arrayValue(info{key: "k", value: v})
	}
	d := decoder{rest: message{}.value(v)}
	d.value()
	if !errors.Is(d.err, errDepth) {
		t.Errorf("got error %v", d.err)
	}
}

func FuzzValue(f *testing.F) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	for range 30 {
		f.Add([]byte(message{}.value(g.value(3))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		storedValue(encodedMark + string(data))
		d := decoder{rest: data}
		v := d.value()
		v.text()
		v.number()
		if d.err == nil && !bytes.Equal(append(message{}.value(v), d.rest...), data) {
			t.Errorf("got %v and then %x", v, d.rest)
		}
	})
}
