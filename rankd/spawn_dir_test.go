package rankd

import "testing"

func TestSpawnsDirectoryIsRelativeOnlyWithinWhatDiffersBetweenHosts(t *testing.T) {
	for dir, want := range map[string]string{
		"":             ".",
		"/run/a":       ".",
		"/run/a/x..y":  "x..y",
		"/run/b":       "../b",
		"../b":         "../b",
		"../../common": "/common",
		"/running":     "/running",
	} {
		if got := portableDir(dir, "/run/a", "/run"); got != want {
			t.Errorf("%q became %q, want %q", dir, got, want)
		}
	}
	if root := new(transfer).rootOf("/shared"); root != "" {
		t.Errorf("a directory in full has the root %q", root)
	}
}
