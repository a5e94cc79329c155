package cli

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestLinesOfAnAppFileAreSplitAndJoinedAsByAShell(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pieces := []string{"a", " ", `\\`, `\#`, `\ b`, "' # '", `"c\"\\"`, "\\\n"}
	ends := []string{"", " # d", ` # d \`, " # it's"}
	var text strings.Builder
	for range 500 {
		text.WriteString("show ")
		for range random.IntN(6) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		text.WriteString(ends[random.IntN(len(ends))] + "\n")
	}
	want, err := exec.Command(testenv.Program(t, "sh"), "-c", `show() { for w; do printf '<%s>' "$w"; done; echo; }; `+text.String()).Output()
	if err != nil {
		t.Fatal(err)
	}

	var got strings.Builder
	var s splitter
	for line := range strings.Lines(text.String()) {
		if err := s.addLine(strings.TrimSuffix(line, "\n")); err != nil {
			t.Fatalf("%q: %v", line, err)
		} else if s.continued {
			continue
		}
		words, err := s.end()
		if err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		for _, word := range words[1:] {
			fmt.Fprintf(&got, "<%s>", word)
		}
		got.WriteByte('\n')
	}
	if got.String() != string(want) {
		t.Errorf("got\n%s\nwant\n%s", &got, want)
	}
}
