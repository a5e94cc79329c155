package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/cli"
	"github.com/golaunch/golaunch/launcher"
)

func filesFor(t *testing.T, flags string) *rankFiles {
	t.Helper()
	opts, err := cli.Parse(strings.Fields(flags), nil)
	if err != nil {
		t.Fatal(err)
	}
	f, err := newRankFiles(&opts.Output)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// besideFile moves the test to a new folder that holds the file.
func besideFile(t *testing.T, name, text string) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func TestManyRanksShareFewDescriptors(t *testing.T) {
	const ranks = 3 * maxOpenFiles
	besideFile(t, "out.0", "from an earlier run")
	f := filesFor(t, "-outfile-pattern out.%r")
	for _, text := range []string{"a", "b"} {
		for rank := range ranks {
			if err := f.write(launcher.Source{Rank: rank}, []byte(text)); err != nil || len(f.open) > maxOpenFiles {
				t.Fatalf("%d files are open, and the error is %v", len(f.open), err)
			}
		}
	}
	if err := f.close(); err != nil {
		t.Fatal(err)
	}
	for rank := range ranks {
		holds(t, fmt.Sprint("out.", rank), "ab")
	}
}

func TestLinesStayWholeInASharedFile(t *testing.T) {
	t.Chdir(t.TempDir())
	f := filesFor(t, "-l -outfile-pattern logs/%h")
	for i, text := range []string{"ze", "o", "ro\nla", "ne\n", "st"} {
		if err := f.write(launcher.Source{Rank: i % 2, Host: "ash"}, []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	if err := f.close(); err != nil {
		t.Fatal(err)
	}
	holds(t, "logs/ash", "[0] zero\n[1] one\n[0] last\n")
}

func TestAFileThatCannotBeMadeIsAnError(t *testing.T) {
	besideFile(t, "0", "in the way")
	f := filesFor(t, "-outfile-pattern %r/out")
	if err := f.started(launcher.Event{}); err == nil {
		t.Error("the start of the rank gives no error")
	}
	if err := f.close(); err == nil || !strings.Contains(err.Error(), "not a directory") {
		t.Errorf("the error is %v", err)
	}
}

func TestARestartAddsNoEmptyLineBehindOneThatWasTooLong(t *testing.T) {
	t.Chdir(t.TempDir())
	f, long := filesFor(t, "-outfile-pattern out"), strings.Repeat("x", maxHeld+1)
	_ = f.write(launcher.Source{}, []byte(long)) // close returns any error
	f.ended(0, 0, false)
	_ = f.write(launcher.Source{}, []byte("next\n"))
	if err := f.close(); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile("out"); string(got) != long+"\nnext\n" {
		t.Errorf("the long line is followed by %q", strings.TrimLeft(string(got), "x"))
	}
}

func TestStreamsInOneFileAreUnchangedWithoutARestart(t *testing.T) {
	t.Chdir(t.TempDir())
	f := filesFor(t, "-merge-stderr-to-stdout -outfile-pattern out.%r")
	f.starting()
	_ = f.write(launcher.Source{Stderr: true}, []byte("a")) // close returns any error
	f.ended(0, 0, true)
	_ = f.write(launcher.Source{}, []byte("b"))
	if err := f.close(); err != nil {
		t.Fatal(err)
	}
	holds(t, "out.0", "ab")
}
