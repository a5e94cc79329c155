package pipes

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
)

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func TestSpliceWaitsForItsReader(t *testing.T) {
	src, in := newPipe(t)
	out, dst := newPipe(t)
	withFD(src, func(fd int) { Widen(uintptr(fd), 4*DefaultSize) })
	want := make([]byte, 3*DefaultSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	if _, err := in.Write(append(want, "more"...)); err != nil {
		t.Fatal(err)
	}
	spliced := make(chan error, 1)
	go func() { spliced <- errors.Join(Splice(dst, src, len(want)), dst.Close()) }()
	got, err := io.ReadAll(out)
	if err = errors.Join(err, <-spliced); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes that differ, %v", len(got), err)
	}
}

func TestSpliceTakesAllThoughItsReaderHasGone(t *testing.T) {
	src, in := newPipe(t)
	out, dst := newPipe(t)
	_, err := in.Write(append(make([]byte, 10_000), "more"...))
	if err := errors.Join(err, in.Close(), out.Close()); err != nil {
		t.Fatal(err)
	}
	if err := Splice(dst, src, 10_000); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("got %v", err)
	}
	if rest, _ := io.ReadAll(src); string(rest) != "more" {
		t.Errorf("%d bytes are left", len(rest))
	}
}
