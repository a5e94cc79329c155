package output

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A splicer records the size of each splice.
type splicer struct {
	screen
	sizes []int
	err   error
}

func (s *splicer) Splice(_ []byte, lines Piped) error {
	s.sizes = append(s.sizes, lines.Size)
	text, _ := io.ReadAll(io.LimitReader(lines.Pipe, int64(lines.Size)))
	_, _ = s.Write(text)
	return s.err
}

// splicePieces merges n of the largest pieces into s, and checks that they have all been taken.
func splicePieces(t *testing.T, s *splicer, n int) (text string) {
	text = strings.Repeat("1234567\n", n*MaxPiped/8)
	path := t.TempDir() + "/lines"
	if err := os.WriteFile(path, []byte(text+"more"), 0o600); err != nil {
		t.Fatal(err)
	}
	lines, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer lines.Close()
	m := NewMerger(s, Text(nil), ignore)
	_ = m.NewFeed().Put(slices.Repeat([]Piece{{Piped: Piped{lines, MaxPiped}}}, n))
	if err := m.Close(); !errors.Is(err, s.err) {
		t.Errorf("got %v, want %v", err, s.err)
	}
	if rest, _ := io.ReadAll(lines); string(rest) != "more" {
		t.Errorf("%d bytes were left, and not the 4 that follow the pieces", len(rest))
	}
	return text
}

func TestSlowReaderGetsPipedLinesInSmallSlices(t *testing.T) {
	testenv.WithFakeClock(t, func(t *testing.T) {
		s := &splicer{screen: screen{delay: time.Second}}
		if text := splicePieces(t, s, 2); s.String() != text || slices.Max(s.sizes) != smallBatch {
			t.Errorf("%d of %d bytes came, in slices of %v", len(s.String()), len(text), s.sizes)
		}
	})
}

func TestPipedLinesAreTakenThoughTheWriterHasFailed(t *testing.T) {
	s := &splicer{err: io.ErrClosedPipe}
	if splicePieces(t, s, 2); len(s.sizes) != 1 {
		t.Errorf("a writer that had failed got slices of %v", s.sizes[1:])
	}
}
