//go:build linux

package test

import (
	"flag"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var allDifferences = flag.Bool("all-differences", false, "log the listed and the harmless differences from other launchers too")

const differencesPage = "docs/differences.md"

// A listedDifference is one key of a row of differencesPage.
type listedDifference struct {
	pattern  string // for path.Match
	contrast contrast
	occurred bool
}

// A differenceList holds all that is listed for one launcher.
type differenceList []*listedDifference

var quotedKey = regexp.MustCompile("`([^`]+)`")

// listedDifferences reads the rows that have the four cells keys, launchers,
// contrast and reason.
func listedDifferences(t *testing.T, launcher string) differenceList {
	t.Helper()
	page, err := os.ReadFile("../" + differencesPage)
	check(t, err)
	var list differenceList
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if !strings.HasPrefix(line, "| `") || len(cells) != 4 {
			continue
		}
		launchers := strings.Split(cells[1], ", ")
		for _, name := range launchers {
			if !slices.ContainsFunc(ownLaunchers, func(l ownLauncher) bool { return l.name == name }) {
				t.Fatalf("%s names the unknown launcher %q", differencesPage, name)
			}
		}
		if slices.Contains(launchers, launcher) {
			for _, key := range quotedKey.FindAllStringSubmatch(cells[0], -1) {
				list = append(list, &listedDifference{pattern: key[1], contrast: contrast(cells[2])})
			}
		}
	}
	return list
}

// check fails for each difference that is neither listed nor harmless.
func (list differenceList) check(t *testing.T, found []difference) {
	t.Helper()
	for _, d := range found {
		i := slices.IndexFunc(list, func(l *listedDifference) bool {
			matches, _ := path.Match(l.pattern, d.key) // a bad pattern never occurs, and is reported as such
			return matches && l.contrast == d.contrast
		})
		switch {
		case i >= 0:
			list[i].occurred = true
		case !d.harmless():
			t.Errorf("not in %s: %v", differencesPage, d)
			continue
		}
		if *allDifferences {
			t.Log(d)
		}
	}
}

func (list differenceList) checkAllOccurred(t *testing.T) {
	t.Helper()
	for _, l := range list {
		if !l.occurred {
			t.Errorf("%s lists %s as %s, which it was in no job", differencesPage, l.pattern, l.contrast)
		}
	}
}
