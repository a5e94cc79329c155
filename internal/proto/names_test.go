package proto

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func fold(names []string) (l Names) {
	for _, name := range names {
		l = l.Add(name)
	}
	return l
}

func TestNumberedNamesTakeOneRange(t *testing.T) {
	for _, format := range []string{"node%d", "n%05d", "gpu%d-ib.site2.example"} {
		var names []string
		for i := range 10_000 {
			names = append(names, fmt.Sprintf(format, i+1))
		}
		if l := fold(names); len(l) != 1 || !slices.Equal(l.Expand(len(names)), names) {
			t.Errorf("%s takes %d ranges, or does not come back", format, len(l))
		}
	}
}

func TestAnyNamesComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	parts := []string{"", "n", ".", "-", "0", "1", "9", "09", "10", "99999999999"}
	for range 20_000 {
		names := make([]string, random.IntN(5))
		for i := range names {
			for range 3 {
				names[i] += parts[random.IntN(len(parts))]
			}
		}
		if got := fold(names).Expand(len(names)); !slices.Equal(got, names) {
			t.Fatalf("%q came back as %q", names, got)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("n9,n10,n011,a.1,a.2")
	f.Fuzz(func(t *testing.T, list string) {
		names := strings.Split(list, ",")
		if got := fold(names).Expand(len(names)); !slices.Equal(got, names) {
			t.Errorf("%q came back as %q", names, got)
		}
	})
}
