package ship

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path"
	"strings"
	"sync"
	"unicode"

	"github.com/klauspost/compress/s2"
)

const (
	// chunkSize is the most of an archive that one chunk holds.
	chunkSize = 1 << 20

	// maxChunk allows for what S2 adds to a chunk that it cannot compress, and for a seal.
	maxChunk = chunkSize + 1<<10

	// An edit must change few chunks, so they end where the files say, and not
	// at fixed places: around each large file, and before one small file in so many.
	largeFile  = 256 << 10
	smallFiles = 32
)

type sum = [sha256.Size]byte

// A snapshot is a list's files as they were at one time: an archive in compressed
// chunks, within a file that has no name.
type snapshot struct {
	file *os.File
	sums []byte  // of the chunks, one after another
	ends []int64 // of each in the file

	hasPrograms bool

	beside store // on the same disk, if the head is a host too or shares its home with some

	ctx        context.Context
	raw        []byte // of the next chunk
	afterLarge bool

	// The last chunk is stored while the files of the next are read.
	storing      sync.WaitGroup
	last, packed []byte
	err          error
}

func newSnapshot(ctx context.Context, l *List, log *slog.Logger) (*snapshot, error) {
	dir, err := cacheFolder(false) // the temporary folder may be memory
	if err != nil {
		return nil, err
	}
	var f *os.File
	err = storeIn(dir).withRoom(nil, unwatched, func() (err error) {
		f, err = os.CreateTemp(dir, "snapshot")
		return err
	})
	if err != nil {
		return nil, err
	}
	s := &snapshot{file: f, beside: storeIn(dir), ctx: ctx}
	err = os.Remove(f.Name())
	if err == nil {
		err = packer{w: s, before: s.before, unreadable: func(err error) error { return err }, log: log}.pack(l)
	}
	if err == nil {
		err = s.cut()
	}
	s.storing.Wait()
	if err = cmp.Or(err, s.err); err != nil {
		f.Close()
		return nil, err
	}
	s.raw, s.last, s.packed = nil, nil, nil
	return s, nil
}

// isLibrary knows one by its name, with a version such as .1.0.2k. Outside
// node_modules, a .node file is more likely a mesh than an add-on of Node.js.
func isLibrary(name string) bool {
	_, version, _ := strings.Cut(path.Base(name), ".so.")
	return path.Ext(name) == ".so" || version != "" && unicode.IsDigit(rune(version[0])) ||
		path.Ext(name) == ".node" && strings.Contains(name, "node_modules/")
}

// isProgram counts shared libraries too, which need no execute bit but cannot be loaded under noexec.
func isProgram(h *tar.Header) bool {
	return h.Typeflag == tar.TypeReg && (h.Mode&0o100 != 0 || isLibrary(h.Name))
}

func (s *snapshot) before(h *tar.Header, content bool) error {
	s.hasPrograms = s.hasPrograms || isProgram(h)
	large := h.Size >= largeFile
	if content {
		if s.afterLarge = large; !large {
			return nil
		}
	} else if !s.afterLarge && crc32.ChecksumIEEE([]byte(h.Name))%smallFiles != 0 {
		return nil
	}
	return s.cut()
}

func (s *snapshot) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), chunkSize-len(s.raw))
		s.raw, rest = append(s.raw, rest[:n]...), rest[n:]
		if len(s.raw) == chunkSize {
			if err := s.cut(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (s *snapshot) cut() error {
	if len(s.raw) == 0 || s.ctx.Err() != nil {
		return s.ctx.Err()
	}
	if s.storing.Wait(); s.err != nil {
		return s.err
	}
	s.raw, s.last = s.last[:0], s.raw
	s.storing.Go(func() { s.err = s.store(s.last) })
	return nil
}

func (s *snapshot) store(chunk []byte) error {
	s.packed = s2.Encode(s.packed[:cap(s.packed)], chunk)
	err := s.beside.withRoom(nil, unwatched, func() error {
		_, err := s.file.WriteAt(s.packed, s.size())
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot keep a copy in %s: %w; make room there, or set XDG_CACHE_HOME", s.file.Name(), withoutPath(err))
	}
	hash := sha256.Sum256(s.packed)
	s.sums, s.ends = append(s.sums, hash[:]...), append(s.ends, s.size()+int64(len(s.packed)))
	return nil
}

func (s *snapshot) size() int64 {
	if len(s.ends) == 0 {
		return 0
	}
	return s.ends[len(s.ends)-1]
}

var errNoChunk = errors.New("a chunk was asked for that does not exist")

// read returns a chunk, in buf.
func (s *snapshot) read(index int, buf []byte) ([]byte, error) {
	if index < 0 || index >= len(s.ends) {
		return nil, errNoChunk
	}
	var start int64
	if index > 0 {
		start = s.ends[index-1]
	}
	buf = grown(buf, int(s.ends[index]-start))
	_, err := s.file.ReadAt(buf, start)
	return buf, err
}

// grown returns a buffer of that length, which is buf if it will do.
func grown(buf []byte, n int) []byte {
	if cap(buf) < n {
		return make([]byte, n)
	}
	return buf[:n]
}
