package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/internal/ship"
)

// This file finds a job's program among the files that it ships, or adds it to them.

// A programError says why no host could start a shipped job's program, as a host would.
type programError struct{ control.UnfitError }

func programErrorf(code int, format string, args ...any) error {
	return programError{control.UnfitError{Code: code, Text: fmt.Sprintf(format, args...)}}
}

// shipProgram adds a program that the head has, and returns the arguments that run the copy.
func (j *Job) shipProgram(list *ship.List, p Program) ([]string, error) {
	dir, err := j.workDir(p)
	if err != nil || len(p.Args) == 0 || p.Args[0] == "" {
		return p.Args, nil //nolint:nilerr // the job's checks refuse those
	}
	args, at := slices.Clone(p.Args), 0
	if isPython(args[0]) { // a copy could not find its standard library
		at = pythonScript(args)
	}
	if at >= 0 {
		if args[at], err = j.addProgram(list, dir, args[at], at > 0); err != nil {
			return nil, err
		}
	}
	if list.Lacks(dir) {
		return nil, fmt.Errorf("the working directory %s is not among them; name a folder that is with %v", dir, setting.Dir)
	}
	for i, name := range args[:max(at, 0)+1] {
		if filepath.IsAbs(name) || i != at && i > 0 || i == 0 && !strings.Contains(name, "/") {
			continue
		}
		if path := filepath.Join(dir, name); list.Lacks(path) {
			return nil, programErrorf(proto.CodeNotFound, "program %s not found among them; check its name, or send it with %v", name, setting.Ship)
		} else if mode, ok := list.Mode(path); ok && i == 0 && (mode.IsDir() || mode&0o100 == 0) {
			return nil, programErrorf(proto.CodeNotExecutable, "program %s is not an executable file; try chmod +x", name)
		}
	}
	return args, nil
}

// addProgram returns the name by which ranks in dir find a program, or an interpreter's script.
func (j *Job) addProgram(list *ship.List, dir, name string, isScript bool) (string, error) {
	path, bare, onPath := name, !isScript && !strings.Contains(name, "/"), false
	if bare {
		found, err := rankenv.LookPath(name, j.Env)
		if onPath = err == nil; onPath && j.PreloadBinary {
			path = found
		}
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
		if mode, ok := list.Mode(path); ok && bare && !onPath && !mode.IsDir() {
			return "./" + name, list.Follow(path) // so a check, which ships nothing, does not look for it
		} else if ok && !bare {
			return name, list.Follow(path)
		} else if ok {
			return name, nil
		}
	}
	if info, err := os.Stat(path); err != nil && j.PreloadBinary {
		return "", fmt.Errorf("the program is not on this host: %w", err)
	} else if err != nil || !info.Mode().IsRegular() || !j.PreloadBinary && (bare || len(j.Ship) == 0) {
		return name, nil //nolint:nilerr // it is for each host to find
	}
	name, err := list.AddNamed(path)
	if err == nil {
		name, err = filepath.Rel(dir, name)
	}
	return "./" + name, err
}

func isPython(program string) bool {
	return strings.TrimRight(filepath.Base(program), "0123456789.") == "python"
}

// pythonScript returns the index of the script in Python's arguments, or -1 if they name none.
func pythonScript(args []string) int {
	for i := 1; i < len(args) && args[i] != "-"; i++ {
		switch arg := args[i]; {
		case arg == "--" && i+1 < len(args):
			return i + 1
		case arg == "--check-hash-based-pycs":
			i++
		case !strings.HasPrefix(arg, "-"):
			return i
		case !strings.HasPrefix(arg, "--"):
			// Letters may be joined. One that takes a value has the rest of the word, or else the next.
			at := strings.IndexAny(arg, "cmWX")
			if at < 0 {
				continue
			}
			value := arg[at+1:]
			if value == "" && i+1 < len(args) {
				i++
				value = args[i]
			}
			// Of modules, those of mpi4py are known to run the script that follows them.
			runsScript := (value == "mpi4py" || strings.HasPrefix(value, "mpi4py.")) && i+1 < len(args) && strings.HasSuffix(args[i+1], ".py")
			if arg[at] == 'c' || arg[at] == 'm' && !runsScript {
				return -1
			}
		}
	}
	return -1
}
