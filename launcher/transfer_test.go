package launcher

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/control"
)

func TestEarlierResultsAreShippedOnlyIfNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.MkdirAll("collected/host", 0o755), os.MkdirAll("own/host", 0o755)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ ship, collect, to, want string }{
		{".", "", "", "own"},
		{".", "out", "", "own"},
		{".", "out", "own", ""},
		{". collected", "out", "", "collected own"},
		{". own", "out", "own", "own"},
		{".", "out", ".", "refused"},
		{"own", "out", "./own/", "refused"},
	} {
		j := &Job{Ship: strings.Fields(c.ship), Collect: strings.Fields(c.collect), CollectTo: c.to}
		list, _, err := j.listFiles([]Program{{Args: []string{"true"}}})
		var got []string
		for _, name := range []string{"collected", "own"} {
			if err == nil && !list.Lacks(name+"/host") {
				got = append(got, name)
			}
		}
		if err != nil && strings.Contains(err.Error(), "a folder of their own") {
			got = []string{"refused"}
		} else if err != nil {
			t.Fatal(err)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestLaterLoginsFindDaemonsFromAnyDirectory(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	j := &Job{Daemons: []string{"./daemon"}, ctx: t.Context()}
	if got := j.poolConfig(new(control.Config)).Daemons; len(got) != 1 || got[0] != dir+"/daemon" {
		t.Errorf("got %q", got)
	}
}
