package ship

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A packer writes a list as a tar archive.
type packer struct {
	w io.Writer

	// before, if set, is called before each entry's header and before each file's content.
	before func(h *tar.Header, content bool) error

	// unreadable decides about an entry that cannot be opened. If it returns nil, that is left out.
	unreadable func(error) error

	log *slog.Logger
}

func (p packer) pack(l *List) error {
	w, buf := tar.NewWriter(p.w), make([]byte, copySize)
	var gone []string
	for _, name := range l.names() {
		h, f, err := open(name, l.entries[name])
		switch {
		case errors.Is(err, fs.ErrNotExist):
			gone, err = append(gone, l.entries[name].path), nil
		case err != nil:
			err = p.unreadable(err)
		default:
			err = p.write(w, h, f, buf)
			if f != nil {
				f.Close()
			}
		}
		if err != nil {
			return err
		}
	}
	if len(gone) > 0 {
		p.log.Warn("left out files that were removed or renamed while their folder was being read; try again when nothing writes to it", "count", len(gone), "first", gone[0])
	}
	return w.Close()
}

const copySize = 128 << 10

// open returns an entry's header as of now, and its content if it is a file.
// GNU's format is the one that takes any bytes in a name.
func open(name string, e entry) (h *tar.Header, f *os.File, err error) {
	h = &tar.Header{Format: tar.FormatGNU, Name: name, Mode: int64(e.mode.Perm()), ModTime: time.Unix(0, 0)}
	switch {
	case e.mode.IsDir():
		h.Typeflag = tar.TypeDir
		if !e.modified.IsZero() {
			setTime(h, e.modified)
		}
		return h, nil, nil
	case !e.mode.IsRegular():
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(e.path)
		h.Linkname = cmp.Or(e.target, h.Linkname)
		return h, nil, err
	}
	if f, err = os.OpenFile(e.path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err != nil { // it may have become a pipe
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	setTime(h, info.ModTime())
	return h, f, nil
}

// setTime puts the nanoseconds, by which make tells what is stale, in the unused field
// for the owner. The format that has a place for them would triple the size of each header.
func setTime(h *tar.Header, t time.Time) { h.ModTime, h.Uid = t.Truncate(time.Second), t.Nanosecond() }

func timeOf(h *tar.Header) time.Time { return h.ModTime.Add(time.Duration(h.Uid)) }

func (p packer) write(w *tar.Writer, h *tar.Header, f *os.File, buf []byte) error {
	before := func(content bool) error {
		if p.before == nil {
			return nil
		}
		return p.before(h, content)
	}
	if err := errors.Join(before(false), w.WriteHeader(h), before(true)); err != nil || f == nil {
		return err
	}
	n, err := io.CopyBuffer(w, io.LimitReader(f, h.Size), buf)
	if err == nil && n < h.Size {
		err = fmt.Errorf("%s shrank while it was being read; try again when nothing writes to it", f.Name())
	}
	return errors.Join(err, w.Flush())
}

// An unpacker makes the entries of an archive, whatever that says, within one folder.
type unpacker struct {
	root *os.Root

	// The folder of the last entry. To find it from the root costs a call for each level.
	dir     *os.Root
	dirName string

	folders []madeFolder
	buf     []byte
}

// A madeFolder gets its time, and a mode that forbids writing, after its contents.
type madeFolder struct {
	name     string
	mode     fs.FileMode
	modified time.Time
}

func (f madeFolder) finish(root *os.Root) error {
	if f.modified.Unix() != 0 { // or else it is only the way to something
		if err := root.Chtimes(f.name, time.Time{}, f.modified); err != nil {
			return err
		}
	}
	if f.mode&0o700 != 0o700 {
		return root.Chmod(f.name, f.mode)
	}
	return nil
}

// unpack reads an archive to its end, and no further.
func unpack(dir string, r io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root, buf: make([]byte, copySize)}
	defer u.leave()
	small := newBatchWriter(root)
	if err := cmp.Or(u.read(tar.NewReader(r), small), small.close()); err != nil {
		return err
	}
	for _, f := range slices.Backward(u.folders) {
		if err := f.finish(root); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) read(archive *tar.Reader, small *batchWriter) error {
	for {
		h, err := archive.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped one is a broken stream's
			return nil
		case err != nil:
		case !filepath.IsLocal(h.Name):
			err = entryError(h, errors.New("it would be outside the folder"))
		case h.Typeflag == tar.TypeReg && h.Size <= copySize:
			err = small.add(h, archive)
		default:
			err = entryError(h, u.make(h, archive))
		}
		if err != nil {
			return err
		}
	}
}

// entryError names the entry in an error, if there is one.
func entryError(h *tar.Header, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.200s: %w", h.Name, withoutPath(err))
}

// withoutPath leaves the cause of an error whose path would mean nothing to the user.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

func (u *unpacker) leave() {
	if u.dir != nil {
		_ = u.dir.Close() // it was only a place
		u.dir = nil
	}
}

func (u *unpacker) make(h *tar.Header, content io.Reader) (err error) {
	if dir := path.Dir(h.Name); u.dir == nil || dir != u.dirName {
		u.leave()
		if u.dir, err = u.root.OpenRoot(dir); err != nil {
			return err
		}
		u.dirName = dir
	}
	name, mode := path.Base(h.Name), fs.FileMode(h.Mode).Perm()
	switch h.Typeflag {
	case tar.TypeSymlink:
		return u.dir.Symlink(h.Linkname, name)
	case tar.TypeDir:
		if err := u.dir.Mkdir(name, 0o700); err != nil {
			return err
		}
		if made, err := u.dir.Lstat(name); err == nil { // within a project's folder, its files are to have that group
			mode |= made.Mode() & fs.ModeSetgid
		}
		u.folders = append(u.folders, madeFolder{strings.Clone(h.Name), mode, timeOf(h)})
		return u.dir.Chmod(name, mode|0o700)
	case tar.TypeReg:
		return makeFile(u.dir, h, content, u.buf)
	}
	return errors.New("it is no file, folder or link")
}

func makeFile(dir *os.Root, h *tar.Header, content io.Reader, buf []byte) error {
	name := path.Base(h.Name)
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, buf)
	return errors.Join(err, f.Chmod(fs.FileMode(h.Mode).Perm()), f.Close(), dir.Chtimes(name, time.Time{}, timeOf(h)))
}

// RemoveTree is [os.RemoveAll], also for folders that forbid writing.
func RemoveTree(dir string) error {
	// A job's end waits for this, so two threads share it. What they leave is tried again.
	entries, _ := os.ReadDir(dir)
	if info, err := os.Lstat(dir); err == nil && info.IsDir() {
		var halves sync.WaitGroup
		for half := range slices.Chunk(entries, len(entries)/2+1) {
			halves.Go(func() {
				for _, e := range half {
					_ = os.RemoveAll(filepath.Join(dir, e.Name()))
				}
			})
		}
		halves.Wait()
	}
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(p string, e fs.DirEntry, _ error) error {
		if e != nil && e.IsDir() {
			_ = os.Chmod(p, 0o700) // the next try says what is still wrong
		}
		return nil
	})
	return os.RemoveAll(dir)
}
