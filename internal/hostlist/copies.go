package hostlist

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
)

// A copySet holds the contents of the files that a command line names, so that
// the line can be read again. A file may be a pipe, and the second reader a
// process on another host.
type copySet struct {
	files     map[string][]byte // by path
	replaying bool
}

// A Copy is one file. Its path is bytes, which JSON leaves as they are.
type Copy struct{ Path, Data []byte }

// copies belongs to the process, like the files that it stands for. Only the
// command sets it.
var copies atomic.Pointer[copySet]

// Once calls f, and meanwhile has [WithFile] open no file a second time.
func Once(f func()) {
	if copies.Load() == nil {
		Record(f)
	} else {
		f()
	}
}

// Record is like [Once], and returns all that [WithFile] has read.
func Record(f func()) (files []Copy) {
	c := &copySet{files: make(map[string][]byte)}
	c.during(f)
	for path, data := range c.files {
		files = append(files, Copy{[]byte(path), data})
	}
	return files
}

// Replay calls f, and meanwhile has [WithFile] read the copies and no other file.
func Replay(files []Copy, f func()) {
	c := &copySet{files: make(map[string][]byte), replaying: true}
	for _, file := range files {
		c.files[string(file.Path)] = file.Data
	}
	c.during(f)
}

func (c *copySet) during(f func()) {
	copies.Store(c)
	defer copies.Store(nil)
	f()
}

// IsRegular reports whether [WithFile] would read a regular file, or a copy.
func IsRegular(path string) bool {
	if c := copies.Load(); c != nil && c.replaying {
		_, copied := c.files[path]
		return copied
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// CanReadAgain reports whether the file that [WithFile] has read will be there later.
// That of a copy is not if this host has another at its path.
func CanReadAgain(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	} else if c := copies.Load(); c != nil && c.replaying {
		if info.Size() != int64(len(c.files[path])) {
			return false
		}
		data, err := os.ReadFile(path)
		return err == nil && bytes.Equal(data, c.files[path])
	}
	return true
}

// WithFile passes a file, or its copy, to read.
func WithFile(path string, read func(io.Reader) error) error {
	c := copies.Load()
	if c != nil {
		if data, copied := c.files[path]; copied {
			return read(bytes.NewReader(data))
		} else if c.replaying {
			return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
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
	c.files[path] = data.Bytes()
	return err
}
