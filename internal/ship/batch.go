package ship

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"os"
	"path"
	"slices"
	"strings"
)

// Making a small file is all system calls, and most of a relaunch's time. So several
// goroutines do it, each in one folder, since a folder takes one new name at a time.
const (
	fileBatches    = 3 // one is being filled, while the others are written
	fileBatchBytes = 512 << 10
)

// A fileBatch is some small files of one folder, which have yet to be made.
type fileBatch struct {
	dir     string
	headers []*tar.Header
	content []byte // of them all
	size    int    // of that and the headers
	err     error
}

// A batchWriter makes an archive's small files in the background.
type batchWriter struct {
	root    *os.Root
	filling *fileBatch
	idle    chan *fileBatch
}

func newBatchWriter(root *os.Root) *batchWriter {
	w := &batchWriter{root: root, filling: new(fileBatch), idle: make(chan *fileBatch, fileBatches)}
	for range fileBatches - 1 {
		w.idle <- new(fileBatch)
	}
	return w
}

// add reads a file's content. Its error may be that of an earlier file.
func (w *batchWriter) add(h *tar.Header, content io.Reader) error {
	b, dir := w.filling, path.Dir(h.Name)
	if dir != b.dir || b.size >= fileBatchBytes {
		if b = w.flush(); b.err != nil {
			return b.err
		}
	}
	start := len(b.content)
	b.content = slices.Grow(b.content, int(h.Size))[:start+int(h.Size)]
	if _, err := io.ReadFull(content, b.content[start:]); err != nil {
		return entryError(h, err)
	}
	b.dir, b.headers = dir, append(b.headers, &tar.Header{Name: strings.Clone(h.Name), Mode: h.Mode, Size: h.Size, ModTime: timeOf(h)}) // the rest may be large
	b.size += int(h.Size) + len(h.Name) + entryCost
	return nil
}

// flush has the batch written, and returns the next to fill.
func (w *batchWriter) flush() *fileBatch {
	if full := w.filling; len(full.headers) > 0 {
		go func() {
			full.err = full.write(w.root)
			full.headers, full.content, full.size = full.headers[:0], full.content[:0], 0
			w.idle <- full
		}()
		w.filling = <-w.idle
	}
	return w.filling
}

// close returns when all files have been made, or have failed.
func (w *batchWriter) close() error {
	err := w.flush().err
	for range fileBatches - 1 {
		err = cmp.Or(err, (<-w.idle).err)
	}
	return err
}

func (b *fileBatch) write(root *os.Root) error {
	dir, err := root.OpenRoot(b.dir)
	if err != nil {
		return entryError(b.headers[0], err)
	}
	defer dir.Close()
	rest := b.content
	for _, h := range b.headers {
		if err := makeFile(dir, h, bytes.NewReader(rest[:h.Size]), nil); err != nil {
			return entryError(h, err)
		}
		rest = rest[h.Size:]
	}
	return nil
}
