package tail

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestABufferKeepsExactlyTheEndInBoundedMemory(t *testing.T) {
	const limit = 16
	rng := rand.New(rand.NewPCG(1, 2))
	b := New(limit)
	var all []byte
	for range 1000 {
		p := make([]byte, rng.IntN(1<<rng.IntN(7)))
		for i := range p {
			p[i] = byte('a' + rng.IntN(26))
		}
		if n, err := b.Write(p); n != len(p) || err != nil {
			t.Fatalf("writing %d bytes returned %d, %v", len(p), n, err)
		}
		all = append(all, p...)
		if got, want := b.String(), string(all[max(0, len(all)-limit):]); got != want || len(b.data) > 2*limit {
			t.Fatalf("it holds %d bytes and shows %q, want %q", len(b.data), got, want)
		}
	}
}

func TestLinesAreTheLastThatAreNotBlank(t *testing.T) {
	b := New(100)
	_, _ = b.Write([]byte("one\n  two \r\n \n\nthree"))
	if got, want := b.Lines(2), []string{"  two", "three"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCleanLeavesNothingThatControlsATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"π\tplain\n":                   "π\tplain\n",
		"\x1b[1;31merror\x1b[0m":       "error",
		"\x1b]0;title\aa\x1bPq\x1b\\b": "ab",
		"\x1b]unclosed\nnext":          "\nnext",
		"10%\r20%\r\n":                 "10%\n20%\n",
		"a\x00\b\u009b\u202eb\x1b":     "ab",
		"cut \xcf":                     "cut \uFFFD",
	} {
		if got := Clean(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
