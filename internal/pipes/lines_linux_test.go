package pipes

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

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
	const size = 40_000 // less than a pipe holds, as with buffers that are larger than a page
	taker := NewLineTaker(size)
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
		_, err1 := io.ReadFull(taker.Taken, got[:n])
		_, err2 := io.ReadFull(r, got[n:])
		if err := errors.Join(err1, err2); err != nil || !bytes.Equal(got, text) || n > size || n > 0 && got[n-1] != '\n' {
			t.Fatalf("seed %d: it took %d of %d bytes, which were changed or no whole lines; %v", seed, n, len(text), err)
		}
		taken += min(n, 1)
	}
	if taken < 100 {
		t.Errorf("it took lines only %d times", taken)
	}
}
