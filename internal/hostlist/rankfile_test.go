package hostlist

import (
	"slices"
	"strings"
	"testing"
)

var listed = []Host{host("ash", 4), {Name: "elm", User: "kim", Port: 2200, Slots: 4}}

func TestRankfilePlacesEachRank(t *testing.T) {
	const text = "Rank 1 = +n1 SLOT=4, 6 # two cores\r\nrank 0=ash slot=1:0-2\nrank 3=ELM slot=0:*;1:0\nrank 2=ash"
	want := []Pin{{listed[0], "1:0-2"}, {listed[1], "4,6"}, {listed[0], ""}, {listed[1], "0:*;1:0"}}
	if got, err := ReadRanks(strings.NewReader(text), NewIndex(listed, nil)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestRankfileMistakesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"# none":                    "places no rank",
		"ash slots=4":               `line 1: "ash slots=4" places no rank`,
		"rank 0=ash\n\nrank 0=elm":  "line 3: rank 0 is placed on line 1 too",
		"rank 0=ash\nrank 2000=elm": "rank 1 has no line",
		"rank -1=ash":               "not a rank",
		"rank 0":                    "name is missing",
		"rank 0=ash:2":              "count of slots",
		"rank 0=+n2":                "2 listed hosts",
		"rank 0=oak":                "oak is not among",
		"rank 0=ash slot=":          "not a list of cores",
		"rank 0=ash slot=1 2":       "not a list of cores",
		"rank 0=ash slot=3-1":       "not a list of cores",
		"rank 0=ash cpu=1":          "not a list of cores",
	} {
		if _, err := ReadRanks(strings.NewReader(text), NewIndex(listed, nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave the error %v; want one that says %q", text, err, want)
		}
	}
}
