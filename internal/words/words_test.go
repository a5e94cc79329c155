package words

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestPhrasesAreShortAndReadWell(t *testing.T) {
	var even []int
	for i := range 20 {
		even = append(even, 2*i)
	}
	for want, got := range map[string]string{
		"SIGTERM":            Signal(syscall.SIGTERM),
		"signal 40":          Signal(40),
		"rank 3":             Ranks([]int{3}),
		"ranks 0-2, 7, 9-10": Ranks([]int{7, 2, 10, 0, 1, 9}),
		"ranks 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22 and 8 more": Ranks(even),
		"host ash":       Hosts([]string{"ash"}),
		"hosts elm, ash": Hosts([]string{"elm", "ash"}),
		"hosts a, b, c, d, e, f, g, h, i, j, k, l and 2 more": Hosts(strings.Split("abcdefghijklmn", "")),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRanksLeavesItsArgumentUnsorted(t *testing.T) {
	ranks := []int{2, 1}
	Ranks(ranks)
	if !slices.Equal(ranks, []int{2, 1}) {
		t.Errorf("the slice is now %v", ranks)
	}
}

func TestControlCodesAreWrittenOut(t *testing.T) {
	for text, want := range map[string]string{
		"naïve\tline\nnext \uFFFD": "naïve\tline\nnext \uFFFD",
		"./no\x1b[2Jpe":            `./no\x1b[2Jpe`,
		"a\rb\x9b\u009b\u202e":     `a\rb\x9b\u009b\u202e`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q is shown as %q, want %q", text, got, want)
		}
	}
}

func TestJSONHoldsNoControlCodeAndKeepsItsValue(t *testing.T) {
	const odd = "a\x1b[2J\x7f\u009b\u202e\r\n\\x7f<é>"
	text, err := JSON(odd)
	if err != nil || text != Printable(text) || !strings.Contains(text, "<é>") {
		t.Fatalf("got %q, %v", text, err)
	}
	var got string
	if err := json.Unmarshal([]byte(text), &got); err != nil || got != odd {
		t.Errorf("%s reads back as %q, %v", text, got, err)
	}
}
