package proto

import (
	"fmt"
	"strconv"
	"strings"
)

// HostNames gives what the hosts of a job call themselves, in the order of
// their first ranks. It comes before the job's Start.
type HostNames struct {
	Job   int
	Names Names
}

// Names is a list of host names. Its size depends on how regular they are, not
// on how many, since every host gets it.
type Names []NameRange

// A NameRange is Count names that differ only in a number, which counts up from
// First and has at least Digits digits. With no digits, it is the name Prefix.
type NameRange struct {
	Prefix, Suffix       string
	First, Count, Digits int
}

// maxDigits keeps a number within an int.
const maxDigits = 9

// Add appends a name.
func (l Names) Add(name string) Names {
	if last := len(l) - 1; last >= 0 && l[last].Digits > 0 && l[last].at(l[last].Count) == name {
		l[last].Count++
		return l
	}
	// A domain can have digits too, but hosts are numbered before it.
	label, _, _ := strings.Cut(name, ".")
	end := strings.LastIndexAny(label, "0123456789") + 1
	start := max(len(strings.TrimRight(name[:end], "0123456789")), end-maxDigits)
	first, _ := strconv.Atoi(name[start:end])
	if start == end {
		return append(l, NameRange{Prefix: name, Count: 1})
	}
	return append(l, NameRange{name[:start], name[end:], first, 1, end - start})
}

func (r NameRange) at(i int) string {
	if r.Digits <= 0 {
		return r.Prefix
	}
	return fmt.Sprintf("%s%0*d%s", r.Prefix, min(r.Digits, maxDigits), r.First+i, r.Suffix)
}

// Expand returns the first n names. Any that the list lacks are empty.
func (l Names) Expand(n int) []string {
	names := make([]string, 0, n)
	for _, r := range l {
		for i := range min(r.Count, n-len(names)) {
			names = append(names, r.at(i))
		}
	}
	return names[:n]
}
