//go:build linux

package test

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// facts are what one rank of testdata/facts has learned, by scope:key.
type facts map[string]string

// onRequest starts a value that libpmix had to ask its server for.
const onRequest = "on request: "

// varyingFacts holds the keys whose values cannot be equal in two jobs, each with
// the part of the value that may vary.
var varyingFacts = map[string]*regexp.Regexp{
	"env:SSH_CLIENT":                            regexp.MustCompile(` \d+ `),
	"env:SSH_CONNECTION":                        regexp.MustCompile(` \d+ `),
	"env:PMI_FD":                                regexp.MustCompile(`^\d+$`),
	"env:PMIX_NAMESPACE":                        regexp.MustCompile(`^\S+$`),
	"env:PMIX_SERVER_URI3":                      regexp.MustCompile(`^\S+\.\d+;tcp4://127\.0\.0\.1:\d+$`),
	"env:OMPI_MCA_orte_precondition_transports": regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16}$`),
	"job:pmix.cred":                             regexp.MustCompile(`[0-9a-f]{16}-[0-9a-f]{16}$`),
	"job:pmix.srv.nspace":                       regexp.MustCompile(`\S+$`),
	"job:pmix.hwlocaddr":                        regexp.MustCompile(`\d+$`),
	"job:pmix.hwlocsize":                        regexp.MustCompile(`\d+$`),
	"job:pmix.hwlocxml1":                        regexp.MustCompile(`<\?xml.*`),
	"job:pmix.hwlocxml2":                        regexp.MustCompile(`<\?xml.*`),
	"job:pmix.ltopo":                            regexp.MustCompile(`<\?xml.*`),
}

func parseFacts(text string) facts {
	f := facts{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if shape := varyingFacts[key]; shape != nil {
			value = shape.ReplaceAllLiteralString(value, "(varies)")
		}
		var n uint32
		if _, err := fmt.Sscanf(value, "UINT32 %d", &n); err == nil && strings.Contains(key, "pmix.node.size") {
			value = fmt.Sprint("UINT32 ", uint16(n)) // mpirun 5 leaves the upper half to chance
		}
		f[key] = value
	}
	return f
}

// A contrast is what a fact is under golaunch, in the words of docs/differences.md.
type contrast string

const (
	factAbsent    contrast = "absent"
	factDifferent contrast = "different"
	factOnRequest contrast = "on request"
	factAdded     contrast = "added"
)

// A difference is one fact that a rank learns otherwise under golaunch.
type difference struct {
	key          string // without the index of a peer or program
	contrast     contrast
	where        string
	theirs, ours string
}

func (d difference) String() string {
	return fmt.Sprintf("%s is %s (%s): theirs %.100q, golaunch's %.100q", d.key, d.contrast, d.where, d.theirs, d.ours)
}

// harmless reports whether d only gives a rank more to read. What MPI itself
// reports is behaviour, and Open MPI 5 yields if pmix.ndosub has any value.
func (d difference) harmless() bool {
	scope, key, _ := strings.Cut(d.key, ":")
	return d.contrast == factAdded && key != "pmix.ndosub" &&
		!slices.Contains([]string{"mpi", "mpi-session", "MPI_INFO_ENV", "pset", "hardware"}, scope)
}

var scopeIndex = regexp.MustCompile(`\[\d+\]`)

// differences compares two jobs rank by rank. It returns the first example of
// each way in which a key differs.
func differences(theirs, ours []facts) []difference {
	var found []difference
	for rank := range theirs {
		both := maps.Clone(theirs[rank])
		maps.Copy(both, ours[rank])
		for _, key := range slices.Sorted(maps.Keys(both)) {
			if c := contrastOf(key, theirs[rank], ours[rank]); c != "" {
				found = append(found, difference{
					key: scopeIndex.ReplaceAllString(key, ""), contrast: c,
					where:  fmt.Sprintf("rank %d%s", rank, scopeIndex.FindString(key)),
					theirs: theirs[rank][key], ours: ours[rank][key],
				})
			}
		}
	}
	order := func(a, b difference) int {
		return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.contrast, b.contrast))
	}
	slices.SortStableFunc(found, order)
	return slices.CompactFunc(found, func(a, b difference) bool { return order(a, b) == 0 })
}

// contrastOf returns "" if golaunch gives the same value, and as readily.
func contrastOf(key string, theirs, ours facts) contrast {
	a, inTheirs := theirs[key]
	b, inOurs := ours[key]
	a, theyAsk := strings.CutPrefix(a, onRequest)
	b, weAsk := strings.CutPrefix(b, onRequest)
	switch {
	case !inOurs:
		return factAbsent
	case !inTheirs:
		return factAdded
	case a != b:
		return factDifferent
	case weAsk && !theyAsk:
		return factOnRequest
	}
	return ""
}
