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

// randomLines returns text whose lines are mostly short, and whose last has no end.
func randomLines(rng *rand.Rand, size int) []byte {
	text := make([]byte, size)
	for i := range text {
		text[i] = byte('a' + i%26)
	}
	for i := 0; i < size-1; i += 1 + rng.IntN(1<<rng.IntN(14)) {
		text[i] = '\n'
	}
	return text
}

func TestTakenLinesAreWholeAndTheRestStays(t *testing.T) {
	_, onward := newPipe(t)
	taker := NewLineTaker(DefaultSize, onward)
	r, w := newPipe(t)
	Widen(r.Fd(), 4*DefaultSize)
	taken := 0
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		text := randomLines(rng, 1+rng.IntN(3*DefaultSize))
		if _, err := w.Write(text); err != nil {
			t.Fatal(err)
		}
		n, got := taker.Take(int(r.Fd())), make([]byte, len(text))
		_, err1 := io.ReadFull(taker.Lines, got[:n])
		_, err2 := io.ReadFull(r, got[n:])
		if err := errors.Join(err1, err2); err != nil || !bytes.Equal(got, text) || n > DefaultSize || n > 0 && got[n-1] != '\n' {
			t.Fatalf("seed %d: it took %d of %d bytes, which were changed or no whole lines; %v", seed, n, len(text), err)
		}
		taken += min(n, 1)
	}
	if taken < 100 {
		t.Errorf("it took lines only %d times", taken)
	}
}

func TestSpliceWaitsForItsReader(t *testing.T) {
	src, in := newPipe(t)
	out, dst := newPipe(t)
	withFD(src, func(fd int) { Widen(uintptr(fd), 4*DefaultSize) })
	want := randomLines(rand.New(rand.NewPCG(1, 0)), 3*DefaultSize)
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
