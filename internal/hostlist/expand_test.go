package hostlist

import (
	"slices"
	"strings"
	"testing"
)

func TestRangesExpandInOrder(t *testing.T) {
	for list, want := range map[string]string{
		"g[08-10,12],head": "g08 g09 g10 g12 head",
		"r[1-2]n[1-2]":     "r1n1 r1n2 r2n1 r2n2",
		"g[9-11]-ib":       "g9-ib g10-ib g11-ib",
		"g[1, 1] g1":       "g1 g1 g1",
		"10.0.0.[1-2]":     "10.0.0.1 10.0.0.2",
	} {
		if got, err := Expand(list); err != nil || !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q gave %q, %v; want %s", list, got, err, want)
		}
	}
}

func TestBadRangesAreRefused(t *testing.T) {
	for list, want := range map[string]string{
		"":                                "names no host",
		"g[0-1000000]":                    "more than 1000000",
		"g[1-99999999999999999999]":       "more than 1000000",
		"r[1-1001]n[1-1000]":              "more than 1000000",
		"g" + strings.Repeat("[1-9]", 99): "more than 1000000",
		"g[3-1]":                          "write 1-3",
		"g[1-3":                           "closing bracket",
		"g1-3]":                           "contains ']'",
		"g[]":                             "neither a number",
		"g[a-c]":                          "neither a number",
		"-g[1-3]":                         "starts with a dash",
	} {
		if _, err := Expand(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave the error %v; want one that says %q", list, err, want)
		}
	}
}
