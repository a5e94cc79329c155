package pipes

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
)

func newRing(t *testing.T) (*RingWriter, *RingReader) {
	t.Helper()
	ours, theirs, err := SocketPair()
	if err != nil {
		t.Fatal(err)
	}
	r := NewRingReader(ours)
	t.Cleanup(func() { _, _ = r.Close(), theirs.Close() })
	return NewRingWriter(theirs), r
}

func TestBytesPassUnchangedWithAndWithoutTheRing(t *testing.T) {
	for seed := range byte(6) {
		source := rand.NewChaCha8([32]byte{seed})
		rng, want := rand.New(source), make([]byte, 5*ringSize)
		_, _ = source.Read(want)
		w, r := newRing(t)
		w.tried = seed == 0
		go func() {
			defer r.Stop()
			for rest := want; len(rest) > 0; {
				n, err := w.Write(rest[:min(len(rest), rng.IntN(1<<rng.IntN(22)))])
				if err != nil {
					t.Error(err)
					return
				}
				rest = rest[n:]
			}
		}()
		got, err := io.ReadAll(r)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("seed %d: %d bytes arrived as %d others, %v", seed, len(want), len(got), err)
		}
		if shared := r.ring != nil; shared != (seed > 0) {
			t.Errorf("seed %d: that the ring was used is %v", seed, shared)
		}
	}
}

func TestAWriterThatWaitsForRoomFailsWhenItsReaderCloses(t *testing.T) {
	w, r := newRing(t)
	failed := make(chan error)
	go func() {
		_, err := w.Write(make([]byte, 2*ringSize))
		failed <- err
	}()
	if _, err := r.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	_ = r.Close()
	if err := <-failed; err == nil {
		t.Error("twice the ring's size was written, and not read")
	}
}
