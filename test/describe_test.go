//go:build linux

package test

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// A description is what `probe describe` found in a rank.
type description struct {
	Host, Dir                           string
	Args, Env                           [][]byte
	Descriptors, NonBlocking, Terminals []int
}

func (d description) lookup(name string) (value string, ok bool) {
	for _, variable := range d.Env {
		if value, ok := strings.CutPrefix(string(variable), name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (d description) getenv(name string) string {
	value, _ := d.lookup(name)
	return value
}

// describes waits for a job of `probe describe` to succeed, and returns the
// descriptions in order of rank. There must be one from each of so many ranks.
func (j *job) describes(ranks int) []description {
	j.t.Helper()
	lines := j.succeeds().stdout.lines()
	if len(lines) != ranks {
		j.fatalf("%d lines of output, want %d", len(lines), ranks)
	}
	all := make([]description, ranks)
	for _, line := range lines {
		var d description
		if err := json.Unmarshal([]byte(line), &d); err != nil {
			j.fatalf("not a description: %v", err)
		}
		// One of these is there under every choice of families.
		rank, err := strconv.Atoi(cmp.Or(d.getenv("GOLAUNCH_RANK"), d.getenv("PMI_RANK"), d.getenv("PMIX_RANK"), d.getenv("RANK")))
		if err != nil || rank < 0 || rank >= ranks || all[rank].Host != "" {
			j.fatalf("a rank has no number of its own: %q", d.Env)
		}
		all[rank] = d
	}
	return all
}
