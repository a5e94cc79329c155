// Package cpulist reads the kernel's notation for a set of CPUs, as in "0-3,8".
package cpulist

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// Limit is above the number of any CPU: Linux can be built for 8,192. It keeps
// a mistyped range from filling the memory.
const Limit = 1 << 16

// Parse returns the numbers in list, ascending and without repeats.
func Parse(list string) ([]int, error) {
	numbers, err := ParseOrdered(list)
	slices.Sort(numbers)
	return slices.Compact(numbers), err
}

// ParseOrdered is like Parse, but keeps the order and the repeats of list.
func ParseOrdered(list string) ([]int, error) {
	list = strings.TrimSpace(list)
	if list == "" {
		return nil, nil
	}
	var numbers []int
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 32)
		last, err2 := strconv.ParseUint(to, 10, 32)
		if err1 != nil || err2 != nil || first > last {
			return nil, fmt.Errorf("%q is neither a number nor a rising range", item)
		}
		if last >= Limit || len(numbers)+int(last-first) >= Limit {
			return nil, fmt.Errorf("%q is beyond the size of any machine", item)
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, int(n))
		}
	}
	return numbers, nil
}

// ReadFile parses the named file.
func ReadFile(root fs.FS, name string) ([]int, error) {
	text, err := fs.ReadFile(root, name)
	if err != nil {
		return nil, err
	}
	numbers, err := Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("/%s: %w", name, err)
	}
	return numbers, nil
}
