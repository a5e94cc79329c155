package launcher

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func inProject(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(os.MkdirAll("proj/sub", 0o755), os.WriteFile("fit.py", nil, 0o644), os.WriteFile("proj/text", nil, 0o644),
		os.WriteFile("proj/run", nil, 0o755), os.Symlink("/opt/env", "proj/env"))
	if err != nil {
		t.Fatal(err)
	}
}

func TestPythonsScriptIsShippedBehindItsOptions(t *testing.T) {
	inProject(t)
	for line, shipped := range map[string]bool{
		"python -u fit.py":                             true,
		"python3.12 -uB -X dev -Wignore fit.py -m x":   true,
		"python -uW ignore -- fit.py":                  true,
		"python --check-hash-based-pycs always fit.py": true,
		"env/bin/python -u -m mpi4py fit.py":           true,
		"python -m mpi4py.futures fit.py":              true,
		"python -um lint fit.py":                       false,
		"python -m mpi4py -m lint fit.py":              false,
		"python -cpass fit.py":                         false,
		"python - fit.py":                              false,
		"python -X fit.py":                             false,
	} {
		j := &Job{Ship: []string{"proj"}}
		list, programs, err := j.listFiles([]Program{{Args: strings.Fields(line)}})
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		want := line
		if shipped {
			want = strings.Replace(line, "fit.py", "./fit.py", 1)
		}
		if got := strings.Join(programs[0].Args, " "); got != want || list.Lacks("fit.py") == shipped {
			t.Errorf("%s: ranks run %s, and that they lack the script is %v", line, got, list.Lacks("fit.py"))
		}
	}
}

func FuzzPythonsScriptIsNoOption(f *testing.F) {
	parts := strings.Fields("-u -m -c -X -W -- - -uX -Wx mpi4py a.py --check-hash-based-pycs")
	for rng, n := rand.New(rand.NewPCG(1, 0)), 0; n < 200; n++ {
		line := "python"
		for range rng.IntN(6) {
			line += " " + parts[rng.IntN(len(parts))]
		}
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if at := pythonScript(args); at == 0 || at >= len(args) || at > 0 && strings.HasPrefix(args[at], "-") && args[at-1] != "--" {
			t.Errorf("the script of %q is at %d", args, at)
		}
	})
}

func TestProgramThatNoHostWillHaveIsRefusedOnTheHead(t *testing.T) {
	inProject(t)
	for _, c := range []struct {
		dir, line string
		code      int
	}{
		{"", "./run", 0},
		{"sub", "../run", 0},
		{"", "env/bin/tool", 0}, // behind a link
		{"", "sub", 0},          // on a host's PATH, perhaps
		{"", "./absent", 127},
		{"sub", "./run", 127},
		{"", "python -u absent.py", 127},
		{"", "venv/bin/python -m fit", 127},
		{"", "./text", 126},
		{"absent", "true", 125},
	} {
		j := &Job{Ship: []string{"proj"}, Dir: c.dir}
		_, _, err := j.listFiles([]Program{{Args: strings.Fields(c.line)}})
		if ExitCode(err) != c.code {
			t.Errorf("%s in %q: the status is %d (%v), want %d", c.line, c.dir, ExitCode(err), err, c.code)
		}
		if errors.Is(err, exec.ErrNotFound) != (c.code == 127) || errors.Is(err, fs.ErrPermission) != (c.code == 126) {
			t.Errorf("%s in %q: %v does not match the error that a host would give", c.line, c.dir, err)
		}
	}
}
