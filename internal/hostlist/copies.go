package hostlist

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
)

// A copySet holds the contents of the files that a command line names, so that
// another process can read that line again. It may be on another host, and a
// file may be a pipe, so it cannot open them itself.
type copySet struct {
	files     []Copy // in the order in which they were read
	replaying bool
}

// A Copy is one file. Its path is bytes, which JSON leaves as they are.
type Copy struct{ Path, Data []byte }

// copies belongs to the process, like the files that it stands for. Only the
// command sets it.
var copies atomic.Pointer[copySet]

// Record calls f, and returns all that [WithFile] has read meanwhile.
func Record(f func()) []Copy {
	c := new(copySet)
	c.during(f)
	return c.files
}

// Replay calls f, and meanwhile has [WithFile] read the copies and no other file.
func Replay(files []Copy, f func()) { (&copySet{files, true}).during(f) }

func (c *copySet) during(f func()) {
	copies.Store(c)
	defer copies.Store(nil)
	f()
}

// IsRegular reports whether [WithFile] would read a regular file, or a copy.
func IsRegular(path string) bool {
	if c := copies.Load(); c != nil && c.replaying {
		return slices.ContainsFunc(c.files, func(file Copy) bool { return string(file.Path) == path })
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// WithFile passes a file, or its copy, to read.
func WithFile(path string, read func(io.Reader) error) error {
	c := copies.Load()
	if c != nil && c.replaying {
		for _, file := range c.files {
			if string(file.Path) == path {
				return read(bytes.NewReader(file.Data))
			}
		}
		return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if c == nil {
		return read(f)
	}
	var data bytes.Buffer
	err = read(io.TeeReader(f, &data))
	c.files = append(c.files, Copy{[]byte(path), data.Bytes()})
	return err
}
