package status

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/golaunch/golaunch/internal/proc"
)

// A socketDir holds a socket for each of the user's running jobs, named by the
// process id of its head, and a [Record]. It exists only while there are some.
type socketDir string

// userDir ignores TMPDIR and XDG_RUNTIME_DIR, because they differ between
// a batch job and a login, and the second is removed at logout.
func userDir() socketDir {
	return socketDir(cmp.Or(os.Getenv("GOLAUNCH_STATUS_DIR"), fmt.Sprintf("/tmp/golaunch-status-%d", os.Getuid())))
}

func (d socketDir) socket(pid int) string { return filepath.Join(string(d), strconv.Itoa(pid)) }

// checkLength makes sure that a socket's address has room for the folder and a process id.
func (d socketDir) checkLength() error {
	if len(d.socket(os.Getpid())) >= len(syscall.RawSockaddrUnix{}.Path) {
		return fmt.Errorf("%s is too long for a socket; name a shorter folder in GOLAUNCH_STATUS_DIR", d)
	}
	return nil
}

// verify makes sure that nobody else can listen or connect in the folder.
func (d socketDir) verify() error {
	info, err := os.Lstat(string(d))
	if err != nil {
		return err
	}
	if !info.IsDir() || info.Mode().Perm()&0o077 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return fmt.Errorf("%s is not a folder that only you can open; remove it, or name another in GOLAUNCH_STATUS_DIR", d)
	}
	return nil
}

// jobs returns the process ids of the jobs in the folder, in order.
// It removes the sockets of heads that were killed, and records that are of no more use.
func (d socketDir) jobs() ([]int, error) {
	var entries []fs.DirEntry
	err := cmp.Or(d.checkLength(), d.verify())
	if err == nil {
		entries, err = os.ReadDir(string(d))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var pids []int
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil && pid > 0 && e.Type() == fs.ModeSocket && !d.removeStale(pid) {
			pids = append(pids, pid)
		} else if isPoolSocket(e) {
			d.removeDeadPool(filepath.Join(string(d), e.Name()))
		} else if r := d.killedPool(e); r != nil {
			r.expire()
		}
	}
	slices.Sort(pids)
	d.expireRecords(entries, pids)
	return pids, err
}

// removeStale needs two signs: a head that is about to listen refuses too, and
// one in another container has an id that means nothing here.
func (d socketDir) removeStale(pid int) bool {
	if pid != os.Getpid() && syscall.Kill(pid, 0) == nil && proc.Birth(pid) != "" { // a detached head may long be a zombie
		return false
	}
	conn, err := net.Dial("unix", d.socket(pid))
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED) && os.Remove(d.socket(pid)) == nil
}

// listen opens this process's socket.
func (d socketDir) listen() (l *net.UnixListener, err error) {
	if err := d.checkLength(); err != nil {
		return nil, err
	}
	for range 3 { // a job that ends may remove the folder under us
		if err = os.Mkdir(string(d), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			break
		}
		err = d.verify()
		if err == nil {
			_, _ = d.jobs() // only to clear it
			l, err = net.ListenUnix("unix", &net.UnixAddr{Name: d.socket(os.Getpid())})
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return l, err
}

// removeIfEmpty leaves the folder to any job that still has a socket in it.
func (d socketDir) removeIfEmpty() {
	if d.verify() == nil {
		_ = syscall.Rmdir(string(d))
	}
}

// Tidy removes what killed heads have left, and the folder if that was all.
func Tidy() {
	if _, err := userDir().jobs(); err == nil {
		userDir().removeIfEmpty()
	}
}
