package pipes

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// This file carries bytes one way between two processes of a host. Small writes go
// through a socket, and large ones through a ring of shared memory, which spares
// the kernel allocating and freeing a page for every 4 KiB.
//
// Each write begins with four bytes of length on the socket. Its data follows, or
// with inRing added is next in the ring. The first of those brings the ring's
// descriptor. The reader answers with four bytes that say how much is free again.
const (
	ringSize = 1 << 20
	inRing   = 1 << 31
)

// A RingWriter is the writing end.
type RingWriter struct {
	socket   *os.File
	ring     []byte // mapped for the life of the process
	tried    bool   // to make it
	at, free int
}

// NewRingWriter returns the writer for a socket that blocks.
func NewRingWriter(socket *os.File) *RingWriter { return &RingWriter{socket: socket} }

func (w *RingWriter) Write(p []byte) (written int, err error) {
	large := len(p) >= DefaultSize/2
	if large && !w.tried {
		w.tried = true
		w.share()
	}
	if !large || w.ring == nil {
		n, err := w.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(p))), p...))
		return max(n-4, 0), err
	}
	var count [4]byte
	for written < len(p) && err == nil {
		if w.free == 0 {
			_, err = io.ReadFull(w.socket, count[:])
			w.free = int(binary.BigEndian.Uint32(count[:]))
			continue
		}
		n := copy(w.ring[w.at:min(w.at+w.free, ringSize)], p[written:])
		written, w.at, w.free = written+n, (w.at+n)%ringSize, w.free-n
		_, err = w.socket.Write(binary.BigEndian.AppendUint32(count[:0], inRing|uint32(n)))
	}
	return written, err
}

// share makes the ring and sends it, unless a limit forbids that.
func (w *RingWriter) share() {
	fd, err := unix.MemfdCreate("golaunch-output", unix.MFD_CLOEXEC)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Fallocate(fd, 0, 0, ringSize) != nil { // now, or a lack of memory would be SIGBUS
		return
	}
	ring, err := unix.Mmap(fd, 0, ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return
	}
	var answer [1]byte
	if unix.Sendmsg(int(w.socket.Fd()), binary.BigEndian.AppendUint32(nil, inRing), unix.UnixRights(fd), nil, 0) == nil {
		_, _ = w.socket.Read(answer[:]) // the next write fails too
	}
	if answer[0] == 0 {
		_ = unix.Munmap(ring)
		return
	}
	w.ring, w.free = ring, ringSize
}

// A RingReader is the reading end.
type RingReader struct {
	socket    *os.File
	ring      []byte
	at, freed int
	left      int // of the present write
	shared    bool
}

// NewRingReader returns the reader for a socket, which its Close closes.
func NewRingReader(socket *os.File) *RingReader { return &RingReader{socket: socket} }

func (r *RingReader) Read(p []byte) (n int, err error) {
	for r.left == 0 {
		if err := r.next(); err != nil {
			return 0, err
		}
	}
	p = p[:min(len(p), r.left)]
	if !r.shared {
		n, err = r.socket.Read(p)
		r.left -= n
		return n, err
	}
	n = copy(p, r.ring[r.at:])
	r.left, r.at, r.freed = r.left-n, (r.at+n)%ringSize, r.freed+n
	if r.freed >= ringSize/4 {
		_, _ = r.socket.Write(binary.BigEndian.AppendUint32(nil, uint32(r.freed))) // the writer may have gone
		r.freed = 0
	}
	return n, nil
}

var errNoRing = errors.New("output was said to be in shared memory, and there is none")

// next reads the start of a write.
func (r *RingReader) next() error {
	raw, err := r.socket.SyscallConn()
	if err != nil {
		return err
	}
	var header [4]byte
	var n, rightsLen int
	rights := make([]byte, unix.CmsgSpace(4))
	if waitErr := raw.Read(func(fd uintptr) bool {
		n, rightsLen, _, _, err = unix.Recvmsg(int(fd), header[:], rights, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil || err != nil {
		return errors.Join(waitErr, err)
	}
	if _, err := io.ReadFull(r.socket, header[n:]); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(header[:])
	r.left, r.shared = int(length&^inRing), length >= inRing
	if length == inRing {
		_, _ = r.socket.Write([]byte{r.mapRing(rights[:rightsLen])}) // the writer may have gone
	} else if r.shared && r.ring == nil {
		return errNoRing
	}
	return nil
}

// mapRing returns 1 if it could. A process that is out of descriptors gets none.
func (r *RingReader) mapRing(rights []byte) byte {
	messages, _ := unix.ParseSocketControlMessage(rights)
	if len(messages) == 0 {
		return 0
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		if r.ring == nil {
			r.ring, _ = unix.Mmap(fd, 0, ringSize, unix.PROT_READ, unix.MAP_SHARED)
		}
		_ = unix.Close(fd)
	}
	if r.ring == nil {
		return 0
	}
	return 1
}

// Stop makes Read return [io.EOF] after all that has been written so far.
// It may be called from another goroutine.
func (r *RingReader) Stop() {
	if raw, err := r.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) })
	}
}

// Close must not be called during a Read.
func (r *RingReader) Close() error {
	if r.ring != nil {
		_ = unix.Munmap(r.ring)
		r.ring, r.left = nil, 0
	}
	return r.socket.Close()
}
