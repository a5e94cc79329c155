package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/golaunch/golaunch/internal/maxprocs"
)

// A Stream carries chunks of bulk data in one direction. One goroutine may
// write to it, and one may read from its other end.
type Stream struct {
	// Compress makes Write compress large chunks. That pays on a network and
	// costs time within a host. The reader needs no setting.
	Compress bool

	conn  *transport
	raw   io.ReadWriter
	limit int

	header            [headerSize]byte // of the last frame read
	out, in, unpacked []byte           // reused buffers
}

// Write sends p, of at most 2 MiB, as one chunk.
// It blocks while the reader is behind.
func (s *Stream) Write(p []byte) (int, error) {
	if len(p) > s.limit {
		return 0, fmt.Errorf("a chunk of %d bytes exceeds the limit of %d", len(p), s.limit)
	}
	if len(p) >= bulk {
		maxprocs.Busy()
	}
	s.out = appendFrame(s.out[:0], 0, p, s.Compress)
	if err := s.write(s.out); err != nil {
		return 0, err
	}
	if w, ok := s.raw.(*windowed); ok {
		w.credit -= surcharge(len(s.out)-headerSize, len(p))
	}
	return len(p), nil
}

// End tells the reader that the stream is complete.
func (s *Stream) End() error { return s.write(appendHeader(nil, 0, formEnd, 0)) }

func (s *Stream) write(frames []byte) error {
	if _, err := s.raw.Write(frames); err != nil {
		return s.conn.explain(err)
	}
	return nil
}

// Next returns the next chunk, which is valid until the next call.
// The error is [io.EOF] only if the writer called End.
func (s *Stream) Next() ([]byte, error) {
	w, hasWindow := s.raw.(*windowed)
	if hasWindow {
		w.beginChunk()
	}
	_, chunk, err := s.readFrame()
	if extra := surcharge(len(s.in), len(chunk)); hasWindow && extra > 0 {
		w.took(extra)
	}
	return chunk, err
}

func (s *Stream) readFrame() (kind byte, payload []byte, err error) {
	for {
		header := &s.header
		if _, err := io.ReadFull(s.raw, header[:]); err != nil {
			return 0, nil, s.conn.explain(err)
		}
		size, form, kind := binary.BigEndian.Uint32(header[:]), header[4], header[5]
		if size > uint32(s.limit) {
			return 0, nil, fmt.Errorf("the link carried a frame of %d bytes, over the limit of %d", size, s.limit)
		}
		if err := s.readPayload(int(size)); err != nil {
			return 0, nil, s.conn.explain(err)
		}
		if size >= bulk {
			maxprocs.Busy()
		}
		switch form {
		case formPlain:
			return kind, s.in, nil
		case formCompressed:
			if s.unpacked, err = decompress(s.unpacked, s.in, s.limit); err != nil {
				return 0, nil, fmt.Errorf("the link carried damaged data: %w", err)
			}
			return kind, s.unpacked, nil
		case formHeartbeat:
		case formEnd:
			return 0, nil, io.EOF
		default:
			return 0, nil, fmt.Errorf("the link carried a frame of unknown form %d", form)
		}
	}
}

// readPayload fills s.in. The buffer grows only as bytes arrive, so that a
// false length costs little.
func (s *Stream) readPayload(size int) error {
	const firstStep = 128 << 10 // holds a usual chunk
	for s.in = s.in[:0]; len(s.in) < size; {
		have := len(s.in)
		step := min(size-have, max(have, firstStep))
		s.in = slices.Grow(s.in, step)[:have+step]
		if _, err := io.ReadFull(s.raw, s.in[have:]); err != nil {
			return err
		}
	}
	return nil
}
