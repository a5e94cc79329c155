package output

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// Text returns the format in which people read output. Where one origin
// interrupts another's line, it ends that line. If label is not nil, it
// supplies the start of each line, and the writer must not be a [Splicer].
func Text(label func(dst []byte, from Origin) []byte) Format {
	var last Origin
	midLine, ended := false, false
	return func(batch []byte, p Piece) []byte {
		if len(p.Data)+p.Piped.Size == 0 {
			ended = ended || p.End && p.From == last
			return batch
		}
		// After a restart, an origin that has ended is another process.
		if midLine && (p.From != last || ended) {
			batch = append(batch, '\n')
			midLine = false
		}
		if label == nil {
			batch = append(batch, p.Data...)
		} else {
			for line := range bytes.Lines(p.Data) {
				if !midLine {
					batch = label(batch, p.From)
				}
				batch = append(batch, line...)
				midLine = false
			}
		}
		last, midLine, ended = p.From, len(p.Data) > 0 && p.Data[len(p.Data)-1] != '\n', p.End
		return batch
	}
}

// markRank stands in the place of the rank in a mark's record. With no data,
// that announces a hold.
const markRank = 1<<31 - 1

// The flags below a record's size.
const (
	flagEnd = 1 << iota
	flagPiped

	flagBits = iota
)

// Records is the format in which output travels to the next merger.
func Records(batch []byte, p Piece) []byte {
	if p.Mark != "" || p.Holding {
		p = Piece{From: Origin{Rank: markRank}, Data: []byte(p.Mark), End: p.Released}
	}
	size := uint64(len(p.Data)+p.Piped.Size) << flagBits
	if p.End {
		size |= flagEnd
	}
	if p.Piped.Size > 0 {
		size |= flagPiped
	}
	for _, x := range [...]uint64{uint64(p.From.Job), uint64(p.From.Rank), size} {
		batch = binary.AppendUvarint(batch, x)
	}
	return append(batch, p.Data...)
}

var errDamaged = errors.New("the link carried a damaged batch of output")

// ParseRecords appends to pieces those of a batch of [Records] that arrived on
// the stream for descriptor fd. They point into the batch. Those that are piped
// have a size, and no pipe yet.
func ParseRecords(pieces []Piece, batch []byte, fd int) ([]Piece, error) {
	for len(batch) > 0 {
		var header [3]uint64
		for i := range header {
			x, n := binary.Uvarint(batch)
			if n <= 0 || x >= 1<<31 {
				return nil, errDamaged
			}
			header[i], batch = x, batch[n:]
		}
		size := int(header[2] >> flagBits)
		p := Piece{From: Origin{int(header[0]), int(header[1]), fd}, End: header[2]&flagEnd != 0}
		if header[2]&flagPiped != 0 {
			if size == 0 || size > MaxPiped || p.End || p.From.Rank == markRank {
				return nil, errDamaged
			}
			p.Piped.Size, size = size, 0
		} else if size > len(batch) {
			return nil, errDamaged
		}
		p.Data = batch[:size]
		if p.From.Rank == markRank {
			if size > MaxMark {
				return nil, errDamaged
			}
			p = Piece{Mark: string(p.Data), Holding: size == 0, Released: size == 0 && p.End}
		}
		pieces = append(pieces, p)
		batch = batch[size:]
	}
	return pieces, nil
}
