package proc

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// maxSearched bounds the processes of a rank that FindUser looks at.
const maxSearched = 64

// A User is a process that uses a library.
type User struct {
	Env []string

	// Apart says that it may see other files, CPUs or devices than this process,
	// since it has other namespaces or cgroups.
	Apart bool

	files []string // those in its memory
}

// Library returns the path of its library whose name starts with prefix, or "".
func (u *User) Library(prefix string) string {
	if i := slices.IndexFunc(u.files, func(path string) bool { return strings.HasPrefix(filepath.Base(path), prefix) }); i >= 0 {
		return u.files[i]
	}
	return ""
}

// FindUser looks among pid and its descendants, since a rank is often a script, for
// a process with a library whose name starts with prefix. If there is none, as with
// static linking, it returns the last that it has looked at.
func FindUser(pid int, prefix string) (*User, error) {
	var u *User
	queue := []string{strconv.Itoa(pid)}
	for i := 0; i < min(len(queue), maxSearched); i++ {
		dir := queue[i]
		env, err := fs.ReadFile(procFS, dir+"/environ")
		files, theirs := mappedFiles(dir), surroundings(dir)
		if err == nil && theirs != "" { // or it has just ended
			u = &User{Env: strings.FieldsFunc(string(env), func(r rune) bool { return r == 0 }), Apart: theirs != surroundings("self"), files: files}
			if u.Library(prefix) != "" {
				break
			}
		}
		queue = append(queue, childrenOf(dir)...)
	}
	if u == nil {
		return nil, errors.New("a rank's process cannot be looked at in /proc")
	}
	return u, nil
}

// surroundings returns what decides a process's view of the host, or "" if that is hidden.
func surroundings(dir string) string {
	cgroups, _ := fs.ReadFile(procFS, dir+"/cgroup") // a kernel may have none
	network, _ := os.Readlink("/proc/" + dir + "/ns/net")
	mounts, err := os.Readlink("/proc/" + dir + "/ns/mnt")
	if err != nil {
		return ""
	}
	return mounts + network + string(cgroups)
}

func mappedFiles(dir string) (paths []string) {
	f, err := procFS.Open(dir + "/maps")
	if err != nil {
		return nil
	}
	defer f.Close()
	for lines := bufio.NewScanner(f); lines.Scan(); {
		if _, path, ok := strings.Cut(lines.Text(), " /"); ok {
			paths = append(paths, "/"+path)
		}
	}
	return slices.Compact(paths)
}

// childrenOf is far cheaper than [readChildren], but may miss some, or all.
func childrenOf(dir string) (children []string) {
	threads, _ := fs.ReadDir(procFS, dir+"/task")
	for _, thread := range threads {
		list, _ := fs.ReadFile(procFS, dir+"/task/"+thread.Name()+"/children")
		children = append(children, strings.Fields(string(list))...)
	}
	return children
}
