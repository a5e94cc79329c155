package cpulist

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestSetsAreReadAsHydraWritesThem(t *testing.T) {
	got, err := ParseSets("0+2,7-8+4,1x2")
	if want := [][]int{{0, 2}, {4, 7, 8}, {1}, {1}}; !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, bad := range []string{"", "1,,0", "1x", "1x0", "x2", "2-1", "1+", "one", "0-9999x999"} {
		if got, err := ParseSets(bad); err == nil {
			t.Errorf("%q gave %d sets", bad, len(got))
		}
	}
}

func FuzzSetsSurviveBeingWritten(f *testing.F) {
	for _, seed := range []string{"0+2,1+4,3,2", "0-3x2,4", "1x65535", "+x,"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		sets, err := ParseSets(list)
		if err != nil {
			return
		}
		var items []string
		for _, set := range sets {
			items = append(items, strings.ReplaceAll(strings.Trim(fmt.Sprint(set), "[]"), " ", "+"))
		}
		if again, err := ParseSets(strings.Join(items, ",")); err != nil || !reflect.DeepEqual(again, sets) {
			t.Errorf("%q gave %v, and then %v, %v", list, sets, again, err)
		}
	})
}
