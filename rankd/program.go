package rankd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/setting"
)

// locate returns the program that app would run, in the environment env.
func locate(app proto.App, env []string, origin pathOrigin) (string, proto.PrepareError) {
	if err := unix.Access(app.Dir+"/.", unix.X_OK); err != nil {
		return "", prepareError(proto.CodeLauncher, "cannot enter the working directory %s: %v; create it there, send ours with %s, or choose another with %s or a spawn's wdir key", app.Dir, err, setting.Ship, setting.Dir)
	}
	search, ok := rankenv.Lookup(slices.Concat(env, app.Env), "PATH")
	if !ok {
		search = cmp.Or(os.Getenv("PATH"), "/bin:/usr/bin") // as execvp does
	}
	if app.Path != "" {
		search = app.Path + ":" + search
	}
	return findProgram(app.Args[0], app.Dir, search, origin)
}

func isRelativePath(name string) bool { return strings.Contains(name, "/") && !filepath.IsAbs(name) }

// findProgram looks a name up as a shell in dir would, and then, as Open MPI
// does, in dir itself.
func findProgram(name, dir, search string, origin pathOrigin) (string, proto.PrepareError) {
	folders := []string{""}
	missing := fmt.Sprintf("check its name, copy it there, start from a folder that all hosts share, or send it with %v", setting.Ship)
	if isRelativePath(name) {
		missing = "it was looked for from " + dir + "; " + missing
	}
	if !strings.Contains(name, "/") {
		folders = append(filepath.SplitList(search), "")
		missing = "it is neither on " + origin.name + " nor in " + dir + "; install it there, or give its full path" + origin.advice
	}
	result := prepareError(proto.CodeNotFound, "program %s not found: %s", name, cmp.Or(explainSlip(name), missing))
	for _, folder := range folders {
		// Not filepath.Join, which would resolve ".." without regard to links.
		path := name
		if folder != "" {
			path = folder + "/" + name
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + strings.TrimPrefix(path, "./")
		}
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrPermission) && len(folders) == 1:
			result = prepareError(proto.CodeNotExecutable, "program %s is in a folder that this user cannot enter; check the folder's permissions", path)
		case err != nil, info.IsDir() && len(folders) > 1:
		case info.IsDir():
			result = prepareError(proto.CodeNotExecutable, "program %s is a directory", path)
		case unix.Access(path, unix.X_OK) != nil:
			result = prepareError(proto.CodeNotExecutable, "program %s is not executable; try chmod +x, and check that its file system is not mounted noexec", path)
		default:
			return path, proto.PrepareError{}
		}
	}
	if name == "python" && result.Code == proto.CodeNotFound {
		if path, problem := findProgram("python3", dir, search, origin); problem.Code == 0 {
			result.Text += "; to use " + path + ", name that before the script"
		}
	}
	return "", result
}

// explainSlip returns advice for a name that was hardly meant as a program's, or "".
func explainSlip(name string) string {
	first, _ := utf8.DecodeRuneInString(name)
	switch variable, _, assigns := strings.Cut(name, "="); {
	case strings.HasSuffix(name, "\r"):
		return "its name ends in a carriage return; convert the Windows line ends of the script that names it"
	case first != '-' && unicode.Is(unicode.Dash, first):
		return "it starts with a typographic dash; if it is a flag, type it again with a plain one"
	case assigns && !strings.Contains(variable, "/"):
		return fmt.Sprintf("to set a variable, use %v", setting.ForceEnv)
	}
	return ""
}

// preload opens a program and reads its start. A file system that hangs then
// holds up this goroutine before any rank has started, and not an exec.
func preload(path string) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil { // it can be run without being readable
		_, _ = unix.Read(fd, make([]byte, 1))
		closeAll(fd)
	}
}
