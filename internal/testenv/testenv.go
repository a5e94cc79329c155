// Package testenv lets a test depend on a component that a machine may lack,
// or that -short has no time for, and look at the module's source.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends a test that cannot run without what. On a user's machine that
// is a skip. Under CI=true it is a failure, so that a broken install step
// cannot pass for a green run.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("missing %s, and CI=true allows no skips", what)
	}
	t.Skipf("missing %s", what)
}

// Long skips a test under -short, because it needs what takes too long for that.
// Nothing is missing then, so CI=true makes no difference.
func Long(t testing.TB, needs string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out tests that need %s", needs)
	}
}

// Program returns the path of the named program, or calls [Missing].
// It also looks in /usr/sbin, which is not on an ordinary user's PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	for _, file := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(file); err == nil {
			return path
		}
	}
	Missing(t, "the program "+name)
	return ""
}
