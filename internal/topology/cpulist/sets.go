package cpulist

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxListed bounds the numbers in all the items of a list together.
const maxListed = 1 << 20

// ParseSets reads Hydra's notation for a sequence of sets, as in "0+2,4-7,1x2".
// A plus joins the members of a set, and xN repeats it.
func ParseSets(list string) ([][]int, error) {
	var sets [][]int
	listed := 0
	for item := range strings.SplitSeq(list, ",") {
		members, times, repeated := strings.Cut(item, "x")
		n, err := strconv.ParseUint(times, 10, 16)
		if !repeated {
			n = 1
		} else if err != nil || n == 0 {
			return nil, fmt.Errorf("%.80q does not end in a number of repeats", item)
		}
		set, err := Parse(strings.ReplaceAll(members, "+", ","))
		if err != nil {
			return nil, err
		}
		if set == nil {
			return nil, errors.New("an item names no CPU")
		}
		if int(n) > (maxListed-listed)/len(set) {
			return nil, fmt.Errorf("%.80q is beyond the size of any machine", item)
		}
		listed += int(n) * len(set)
		for range n {
			sets = append(sets, set)
		}
	}
	return sets, nil
}
