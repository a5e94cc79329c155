package stray

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/cli/store"
	"github.com/golaunch/golaunch/internal/hook"
	"github.com/golaunch/golaunch/internal/hostlist"
)

// A field that was renamed would otherwise be read as one that is not set.
func TestEveryFieldOfTheStoredSamplesIsStillRead(t *testing.T) {
	for name, v := range map[string]any{"job.json": new(store.Info), "outcome.json": new(store.Outcome), "hosts.json": new(Record)} {
		paths, _ := filepath.Glob("../store/testdata/*/*/" + name)
		if len(paths) == 0 {
			t.Errorf("no sample has %s", name)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err == nil {
				dec := json.NewDecoder(bytes.NewReader(data))
				dec.DisallowUnknownFields()
				err = dec.Decode(v)
			}
			if err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestUnreachableHostIsRecordedUntilItsRanksMustHaveEnded(t *testing.T) {
	var hooks hook.Hooks
	tracker := Track(&hooks, Record{})
	for i, name := range []string{"reached", "lost long ago", "lost"} {
		hooks.Dialing(hook.Daemon{Index: i, Host: hostlist.Host{Name: name}})
	}
	hooks.Unreachable([]string{"lost long ago"}, time.Now().Add(-time.Hour))
	if left := tracker.Left(); left != nil {
		t.Errorf("%+v is left", left)
	}
	hooks.Unreachable([]string{"lost"}, time.Now().Add(time.Hour))
	left := tracker.Left()
	if left == nil || len(left.Hosts) != 1 || left.Hosts[0].Index != 2 {
		t.Fatalf("%+v is left", left)
	}

	w, err := store.Store(filepath.Join(t.TempDir(), "jobs")).Create("train", "train", "")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for _, want := range []bool{true, false} {
		if err := w.SaveHosts(left); err != nil {
			t.Fatal(err)
		}
		if got, err := RecordOf(w.Job); err != nil || (got != nil) != want {
			t.Errorf("until %v, got %+v and %v", left.Until, got, err)
		}
		left.Until = time.Now().Add(-time.Hour)
	}
}
