package main

import (
	"os"
	"testing"
)

func TestFileIsEmptiedOnceUnderAllItsNames(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("out", []byte("stale"), 0o644); err != nil {
		t.Fatal(err)
	}
	seen := make(outputFiles)
	for _, name := range []string{"out", "./out"} {
		f, err := seen.open(name, true)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = f.WriteString(name + " ")
		f.Close()
	}
	if got, err := os.ReadFile("out"); string(got) != "out ./out " {
		t.Errorf("it holds %q, %v", got, err)
	}
}

func TestFileThatWasReplacedByACopyIsNotEmptiedAgain(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("out", []byte("copied"), 0o644); err != nil {
		t.Fatal(err)
	}
	f, err := make(outputFiles).open("out", false)
	if err != nil {
		t.Fatal(err)
	}
	f.Close()
	if got, err := os.ReadFile("out"); string(got) != "copied" {
		t.Errorf("it holds %q, %v", got, err)
	}
}
