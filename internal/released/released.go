// Package released lets a test check that what a release offered is still there.
//
// Each release has a folder in testdata, named by its commit, with a list for
// each kind of thing that users depend on. A line of a list is a name, and then
// words that state facts about it. Names and facts may be added, never taken away.
// The script test/api does the same for the exported Go names of those commits.
package released

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

// recordVariable holds the commit of a new release, whose lists [Check] then writes.
const recordVariable = "GOLAUNCH_RECORD_RELEASE"

// A Surface holds the facts about each name. Neither may contain a space.
type Surface map[string][]string

// Add notes a name, and any facts about it.
func (s Surface) Add(name string, facts ...string) {
	all := append(s[name], facts...)
	slices.Sort(all)
	s[name] = slices.Compact(all)
}

// String returns the text of a list.
func (s Surface) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintln(&b, strings.Join(append([]string{name}, s[name]...), " "))
	}
	return b.String()
}

// lost returns the lines of a list that no longer hold.
func (s Surface) lost(list string) (lines []string) {
	for line := range strings.Lines(list) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		facts, ok := s[words[0]]
		if !ok || slices.ContainsFunc(words[1:], func(fact string) bool { return !slices.Contains(facts, fact) }) {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

// Check fails the test if the present surface lacks anything that is in the
// named list of a release. A list that no release has is a failure too.
func Check(t *testing.T, list string, present Surface) {
	t.Helper()
	dir := filepath.Join(testenv.Root(t), "internal", "released", "testdata")
	if commit := os.Getenv(recordVariable); commit != "" {
		must(t, os.MkdirAll(filepath.Join(dir, commit), 0o777))
		must(t, os.WriteFile(filepath.Join(dir, commit, list+".txt"), []byte(present.String()), 0o666))
	}
	releases, err := os.ReadDir(dir)
	must(t, err)
	checked := false
	for _, release := range releases {
		text, err := os.ReadFile(filepath.Join(dir, release.Name(), list+".txt"))
		if errors.Is(err, fs.ErrNotExist) {
			continue // it is older than this kind of list
		}
		must(t, err)
		checked = true
		for _, line := range present.lost(string(text)) {
			t.Errorf("release %s has %q among its %s, and that is gone; users depend on it, so put it back", release.Name(), line, list)
		}
	}
	if !checked {
		t.Errorf("no release in %s has a list of %s", dir, list)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
