package wire

import (
	"encoding/binary"
	"io"
	"runtime"
	"sync"

	"github.com/golaunch/golaunch/internal/maxprocs"
)

// These are from yamux's specification.
const (
	muxHeaderSize = 12
	muxTypeData   = 0 // the only type whose length is that of a body
)

// maxJoined is the most that is copied to make one write of several.
const maxJoined = muxHeaderSize + 2<<10

// bulk is the size from which a read or a write is a sign of real work.
const bulk = 16 << 10

// A joiner gives a connection each small yamux frame in one write, in whatever
// parts it comes. Otherwise header and body would be two packets over SSH, and
// anywhere two wake-ups of the reader.
//
// In a process with one thread it also joins frames, by leaving their write to a
// goroutine that first lets all others run. That delays nothing that could be read sooner.
type joiner struct {
	mu   sync.Mutex
	held []byte
	due  bool // that goroutine will write it

	header    [muxHeaderSize]byte
	headerLen int
	bodyLeft  int64
}

// write ignores errors, for the reason that [transport.Write] gives.
func (j *joiner) write(w io.Writer, p []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.advance(p)
	if len(j.held)+len(p) > maxJoined && (!maxprocs.Single() || len(j.held)+len(p) > bulk) {
		j.flush(w)
		_, _ = w.Write(p)
		return
	}
	j.held = append(j.held, p...)
	switch {
	case j.headerLen > 0 || j.bodyLeft > 0 || j.due:
	case maxprocs.Single():
		j.due = true
		go j.flushLast(w)
	default:
		j.flush(w)
	}
}

func (j *joiner) flushLast(w io.Writer) {
	runtime.Gosched()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.due = false
	j.flush(w)
}

func (j *joiner) flush(w io.Writer) {
	if len(j.held) > 0 {
		_, _ = w.Write(j.held)
		j.held = j.held[:0]
	}
}

// advance follows the frames through p.
func (j *joiner) advance(p []byte) {
	for len(p) > 0 {
		body := min(j.bodyLeft, int64(len(p)))
		j.bodyLeft -= body
		n := copy(j.header[j.headerLen:], p[body:])
		j.headerLen += n
		p = p[int(body)+n:]
		if j.headerLen == muxHeaderSize {
			j.headerLen = 0
			if j.header[1] == muxTypeData {
				j.bodyLeft = int64(binary.BigEndian.Uint32(j.header[8:]))
			}
		}
	}
}
