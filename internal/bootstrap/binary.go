package bootstrap

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/klauspost/compress/zstd"

	"github.com/golaunch/golaunch/internal/memo"
	"github.com/golaunch/golaunch/internal/setting"
)

const siblingPrefix = "golaunch-linux-"

// ownPath still leads to our own bytes after a rebuild or a removal.
const ownPath = "/proc/self/exe"

// A binary is a daemon that can be shipped. Its file is opened for each use,
// so a Shipper holds no descriptors. Should the file change in between,
// compress finds that the checksum is wrong, or else the host does.
type binary struct {
	path       string
	platform   platform
	identity   *memo.Value[identity]
	compressed map[encoding]*memo.Value[[]byte]
}

// An identity is how a host finds and checks its copy of a binary.
type identity struct {
	name string // in the cache
	sum  string // as cksum prints it
	size int64
}

// namedBinaries checks the files that the user has named.
func namedBinaries(named []string) ([]*binary, error) {
	var list []*binary
	for _, path := range named {
		p, err := platformOf(path)
		if err != nil {
			return nil, fmt.Errorf("cannot use %s as %v: %w", path, setting.Daemons, err)
		}
		list = append(list, newBinary(path, p))
	}
	return list, nil
}

// ownBinaries lists the running program, and its builds for other processors.
func ownBinaries() (list []*binary) {
	if runtime.GOOS == "linux" { // nothing else runs ranks
		list = append(list, newBinary(ownPath, ownPlatform()))
	}
	exe, err := os.Executable()
	if err != nil {
		return list
	}
	if target, err := filepath.EvalSymlinks(exe); err == nil { // macOS leaves that to us
		exe = target
	}
	for _, a := range architectures() {
		path := filepath.Join(filepath.Dir(exe), siblingPrefix+a.goarch)
		if p, err := platformOf(path); err == nil {
			list = append(list, newBinary(path, p))
		}
	}
	return list
}

func platformOf(path string) (platform, error) {
	// Opening a named pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return platform{}, errors.New("not a regular file")
	}
	f, err := os.Open(path)
	if err != nil {
		return platform{}, err
	}
	defer func() { _ = f.Close() }()
	header, err := io.ReadAll(io.LimitReader(f, elfPrefix))
	if err != nil {
		return platform{}, err
	}
	return parseELF(header)
}

func newBinary(path string, p platform) *binary {
	b := &binary{path: path, platform: p, compressed: make(map[encoding]*memo.Value[[]byte])}
	b.identity = memo.Of(b.identify)
	for e := range encoders {
		b.compressed[e] = memo.Of(func() ([]byte, error) { return b.compress(e) })
	}
	return b
}

func (b *binary) identify() (identity, error) {
	hash, sum, summed := sha256.New(), new(cksum), make(chan error)
	go func() { summed <- b.copyTo(sum) }() // beside the other, since every login waits for both
	if err := cmp.Or(b.copyTo(hash), <-summed); err != nil {
		if exe, _ := os.Executable(); b.path == ownPath && errors.Is(err, os.ErrPermission) {
			err = fmt.Errorf("%s, which is sent to hosts, may be run but not read; have its owner run chmod a+r on it", exe)
		}
		return identity{}, fmt.Errorf("reading the daemon: %w", err)
	}
	id := identity{
		name: fmt.Sprintf("golaunch-%x", hash.Sum(nil)[:16]),
		sum:  sum.String(),
		size: sum.size,
	}
	if b.path == ownPath { // a relay must not pass damage on under a new name
		return id, checkName(id)
	}
	return id, nil
}

// An encoding is how an upload is packed: "raw", or the name of the host's program that unpacks it.
type encoding string

var encoders = map[encoding]func(io.Writer) (io.WriteCloser, error){
	"gzip": func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) },
	"zstd": func(w io.Writer) (io.WriteCloser, error) {
		return zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	},
}

func (b *binary) compress(e encoding) ([]byte, error) {
	id, err := b.identity.Get()
	if err != nil {
		return nil, err
	}
	// A Go program packs to about half. A buffer that grew by doubling could take thrice that.
	buf := bytes.NewBuffer(make([]byte, 0, id.size*5/8))
	w, err := encoders[e](buf)
	if err != nil {
		return nil, err
	}
	sum := new(cksum)
	if err := errors.Join(b.copyTo(io.MultiWriter(w, sum)), w.Close()); err != nil {
		return nil, err
	}
	if sum.String() != id.sum {
		return nil, fmt.Errorf("%s has changed since the first login; put it back, or start the job or its pool anew", b.path)
	}
	return buf.Bytes(), nil
}

// open returns what is to be uploaded, and its size.
func (b *binary) open(e encoding) (io.ReadCloser, int64, error) {
	if compressed := b.compressed[e]; compressed != nil {
		data, err := compressed.Get()
		return io.NopCloser(bytes.NewReader(data)), int64(len(data)), err
	}
	id, err := b.identity.Get()
	if err != nil {
		return nil, 0, err
	}
	f, err := os.Open(b.path)
	return f, id.size, err
}

func (b *binary) copyTo(w io.Writer) error {
	f, err := os.Open(b.path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	_, err = io.Copy(w, f)
	return err
}
