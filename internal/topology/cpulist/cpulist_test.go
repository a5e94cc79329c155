package cpulist

import (
	"slices"
	"strings"
	"testing"
)

func TestListsAreSortedAndMerged(t *testing.T) {
	for list, want := range map[string][]int{
		"\n":        nil,
		"3\n":       {3},
		"8,0-2,1-3": {0, 1, 2, 3, 8},
		"2047-2048": {2047, 2048},
	} {
		if got, err := Parse(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("Parse(%q) = %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestMalformedAndHugeListsAreRefused(t *testing.T) {
	for _, list := range []string{"x", "-1", "1-", "3-1", "1,,2", "+1", "1-2-3", "0-4000000000", strings.Repeat("0-60000,", 9) + "0"} {
		if got, err := Parse(list); err == nil {
			t.Errorf("Parse(%q) gives %d numbers", list, len(got))
		}
	}
}
