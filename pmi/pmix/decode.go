package pmix

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"github.com/golaunch/golaunch/pmi"
)

// Ranks that name no single process.
const (
	rankWildcard = 0xfffffffe // every rank of a job
	noRank       = math.MinInt32
)

// Limits on a LIST, whose items take more room decoded than on the wire.
const (
	maxProcs = 1 << 20 // a fence may spell out every rank of the run
	maxItems = 1 << 12
)

var (
	errShort       = errors.New("ends too early")
	errCount       = errors.New("has a field with a wrong count")
	errString      = errors.New("has a string without an end")
	errWidth       = errors.New("has a number of unknown width")
	errDepth       = errors.New("has values that nest too deeply")
	errLong        = errors.New("has a list that is too long")
	errUnknownType = errors.New("has a value of an unknown type")
)

// A decoder consumes items. After the first error it returns zero values, so a
// caller decodes a whole request and checks once. It allocates only for items
// that are present, never on the word of a length or count.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err, d.rest = err, nil
	}
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

// take returns the next n bytes without copying them.
func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail(errShort)
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

// fixed consumes an unsigned integer of up to 8 bytes.
func (d *decoder) fixed(width uint64) uint64 {
	var word [8]byte
	copy(word[8-width:], d.take(width))
	return binary.BigEndian.Uint64(word[:])
}

func (d *decoder) u8() uint8   { return uint8(d.fixed(1)) }
func (d *decoder) u16() uint16 { return uint16(d.fixed(2)) }
func (d *decoder) u32() uint32 { return uint32(d.fixed(4)) }

// width consumes the type code that precedes a C type of no fixed width.
func (d *decoder) width() uint64 {
	kind := d.u16()
	if !isFixedInteger(kind) {
		d.fail(errWidth)
		return 1
	}
	return fixedWidth(kind)
}

// size consumes a size, or an int that is not meant to be negative.
func (d *decoder) size() uint64 { return d.fixed(d.width()) }

func (d *decoder) bytes() []byte { return d.take(d.size()) }

// text consumes a string without copying it. A null string reads as empty.
func (d *decoder) text() []byte {
	b := d.take(uint64(d.u32()))
	text, ok := bytes.CutSuffix(b, []byte{0})
	if !ok && len(b) > 0 {
		d.fail(errString)
		return nil
	}
	return text
}

func (d *decoder) string() string { return string(d.text()) }

func (d *decoder) rank() int {
	switch r := d.u32(); {
	case r == rankWildcard:
		return pmi.AllRanks
	case r > math.MaxInt32:
		return noRank
	default:
		return int(r)
	}
}

func (d *decoder) proc() pmi.Proc { return pmi.Proc{Job: d.string(), Rank: d.rank()} }

// field consumes the start of a field that must have n items.
func (d *decoder) field(n uint64) *decoder {
	if uint64(d.u32()) != n {
		d.fail(errCount)
	}
	return d
}

func (d *decoder) one() *decoder { return d.field(1) }

func (d *decoder) procs() []pmi.Proc { return list(d, maxProcs, d.proc) }
func (d *decoder) infos() infos      { return list(d, maxItems, d.info) }

// list consumes a LIST.
func list[T any](d *decoder, limit uint64, item func() T) []T {
	n := d.one().size()
	if n > 0 {
		d.field(n)
	}
	return repeat(d, n, limit, item)
}

// repeat consumes n items.
func repeat[T any](d *decoder, n, limit uint64, item func() T) []T {
	if n > limit {
		d.fail(errLong)
	}
	var items []T
	for ; n > 0 && d.err == nil; n-- {
		items = append(items, item())
	}
	return items
}
