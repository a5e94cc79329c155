package status

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/internal/lease"
	"github.com/golaunch/golaunch/internal/peer"
	"github.com/golaunch/golaunch/internal/role"
	"github.com/golaunch/golaunch/internal/scheduler"
)

// Each pool has a socket beside those of the jobs. It is made and removed under a
// lock on the folder, so that simultaneous jobs start one pool.
const poolPrefix = "pool."

// poolSocket tells apart the pools of one name in different allocations, such as
// the tasks of an array on one node.
func (d socketDir) poolSocket(name string) string {
	if job, _ := scheduler.Identify(os.Getenv); job != "" {
		name += fmt.Sprintf("@%.4x", sha256.Sum256([]byte(job)))
	}
	return filepath.Join(string(d), poolPrefix+name)
}

func isPoolSocket(e fs.DirEntry) bool {
	return e.Type() == fs.ModeSocket && strings.HasPrefix(e.Name(), poolPrefix)
}

func isAbsent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

func dialPool(path string) lease.Dialer {
	return func() (net.Conn, error) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		for end := time.Now().Add(viewWait); errors.Is(err, syscall.EAGAIN) && time.Now().Before(end); { // its backlog is full
			time.Sleep(10 * time.Millisecond)
			conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		}
		if err != nil {
			return nil, err
		}
		if _, err := peer.Verify(conn); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}
}

// locked calls f with the folder locked. Whoever has the lock does not wait for anything.
func (d socketDir) locked(f func() error) error {
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer dir.Close()
	for end := time.Now().Add(viewWait); ; time.Sleep(time.Millisecond) {
		if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			break
		} else if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(end) {
			return fmt.Errorf("cannot lock %s: %w; look for a golaunch that is suspended, or name a local folder in GOLAUNCH_STATUS_DIR", d, err)
		}
	}
	// A job that ends may have removed the folder, and another made it again.
	ours, _ := dir.Stat()
	if now, err := os.Stat(string(d)); err != nil || !os.SameFile(ours, now) {
		return fs.ErrNotExist
	}
	return f()
}

// isDead reports whether no pool listens at path.
func isDead(path string) bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err == nil {
		_ = conn.Close()
	}
	return isAbsent(err)
}

func (d socketDir) removeDeadPool(path string) {
	if isDead(path) {
		_ = d.locked(func() error { // the next job tries again
			if isDead(path) {
				return os.Remove(path)
			}
			return nil
		})
	}
}

// Build tells this program from any other build. The start of a Go program holds
// an id of all its contents.
var Build = sync.OnceValue(func() string {
	sum := sha256.New()
	if self, err := role.Self(); err == nil {
		if f, err := os.Open(self); err == nil {
			defer f.Close()
			_, _ = io.CopyN(sum, f, 16<<10) // failing that, a daemon's handshake refuses other messages
		}
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
})

// JoinPool begins a job's session with a pool. If none of that name runs, it calls
// start with the new pool's listening socket, or with no start returns nil.
func JoinPool(name string, start func(socket *os.File) error) (s *lease.Session, err error) {
	dir := userDir()
	path := dir.poolSocket(name)
	for range 5 { // a pool may be ending, and a job that ends may remove the folder
		if err = dir.verify(); err == nil {
			s, err = lease.Connect(dialPool(path), Build())
		}
		if !isAbsent(err) && !errors.Is(err, lease.ErrEnding) {
			break
		} else if start == nil {
			return nil, nil
		}
		if startErr := dir.startPool(path, start); startErr != nil && !errors.Is(startErr, fs.ErrNotExist) {
			return nil, fmt.Errorf("cannot start pool %s: %w", name, startErr)
		}
	}
	switch {
	case errors.Is(err, lease.ErrOtherBuild):
		return nil, fmt.Errorf("pool %s was started by another build of golaunch; use that one, name another pool, or end this one with golaunch --pool-stop %[1]s", name)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("pool %s does not answer; its process, golaunch --golaunch-pool, may be suspended: continue it, or kill it", name)
	case err != nil:
		return nil, fmt.Errorf("cannot use pool %s: %w", name, err)
	}
	return s, nil
}

func (d socketDir) startPool(path string, start func(socket *os.File) error) error {
	if err := os.Mkdir(string(d), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%v; name another folder in GOLAUNCH_STATUS_DIR", err) // which no other try would mend
	}
	if err := d.verify(); err != nil {
		return err
	}
	return d.locked(func() error {
		if !isDead(path) {
			return nil
		}
		_ = os.Remove(path) // Listen tells if it is still there
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if errors.Is(err, syscall.EINVAL) {
			return fmt.Errorf("%s is too long for a socket; name a shorter folder in GOLAUNCH_STATUS_DIR", path)
		} else if err != nil {
			return err
		}
		defer l.Close()
		socket, err := l.File()
		if err != nil {
			return err
		}
		defer socket.Close()
		err = start(socket)
		l.SetUnlinkOnClose(err != nil)
		return err
	})
}

// A PoolListener is a pool's end of the socket that [JoinPool] has made.
type PoolListener struct{ *socket }

// NewPoolListener takes over a socket.
func NewPoolListener(file *os.File) (*PoolListener, error) {
	defer file.Close()
	l, err := fileListener(file)
	if err != nil {
		return nil, err
	}
	path := l.Addr().String()
	var displaced error // for good, or this pool would come back when the other is stopped
	s := newSocket(path, func() (l *net.UnixListener, err error) {
		if displaced != nil {
			return nil, displaced
		}
		err = socketDir(filepath.Dir(path)).startPool(path, func(file *os.File) (err error) {
			l, err = fileListener(file)
			return err
		})
		if err == nil && l == nil {
			displaced = errors.New("another pool has taken the name")
		}
		return l, cmp.Or(err, displaced)
	})
	s.use(l)
	return &PoolListener{s}, nil
}

func fileListener(file *os.File) (*net.UnixListener, error) {
	l, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return l.(*net.UnixListener), nil
}

// Serve calls serve with each of the user's own connections, until Close.
func (p *PoolListener) Serve(serve func(net.Conn)) {
	for conn := p.accept(); conn != nil; conn = p.accept() {
		if _, err := peer.Verify(conn); err != nil {
			_ = conn.Close()
		} else {
			go serve(conn)
		}
	}
}

// Close removes the socket, unless another pool's has taken its place.
func (p *PoolListener) Close() {
	p.close()
	socketDir(filepath.Dir(p.path)).removeIfEmpty()
}

// poolSockets returns those of the pools that run, in order.
func (d socketDir) poolSockets() (paths []string, err error) {
	if _, err := d.jobs(); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(string(d)) // it may have just been removed
	for _, e := range entries {
		if isPoolSocket(e) {
			paths = append(paths, filepath.Join(string(d), e.Name()))
		}
	}
	return paths, nil
}

func poolName(path string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(path), poolPrefix), "@")
	return name
}

// namesPool reports whether a socket is that of the named pool. Outside an
// allocation, a name also stands for the pools within any.
func (d socketDir) namesPool(name, socket string) bool {
	own := d.poolSocket(name)
	return socket == own || strings.HasPrefix(socket, own+"@")
}

// StopPool ends the pools of a name and waits for that. It reports whether there was one.
func StopPool(name string) (found bool, err error) {
	dir := userDir()
	defer dir.removeIfEmpty()
	paths, err := dir.poolSockets()
	for _, path := range paths {
		if !dir.namesPool(name, path) {
			continue
		}
		if _, stopErr := lease.Stop(dialPool(path)); stopErr == nil {
			found = true
		} else if !isAbsent(stopErr) && !errors.Is(stopErr, lease.ErrEnding) {
			err = cmp.Or(err, fmt.Errorf("pool %s does not answer: %w; kill its process, golaunch --golaunch-pool", name, stopErr))
		}
	}
	return found, err
}

// A poolTable is the section of pools.
type poolTable []lease.Status

func askPools(log *slog.Logger) (pools poolTable) {
	paths, _ := userDir().poolSockets() // askHeads has said what is wrong
	for _, path := range paths {
		if s, err := lease.Query(dialPool(path), summaryWait); err == nil {
			pools = append(pools, s)
		} else if !isAbsent(err) && !errors.Is(err, lease.ErrEnding) {
			log.Warn("pool "+poolName(path)+" does not answer; its process may be suspended", "error", err)
		}
	}
	return pools
}

func (t poolTable) entries() []any { return anys(t) }

func (t poolTable) text() string {
	if len(t) == 0 {
		return ""
	}
	var b, notes strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POOL\tPID\tTIME\tHOSTS UP\tSLOTS IN USE\tRUNNING\tWAITING")
	for _, p := range t {
		name, up, lost := p.Name, 0, 0
		if p.Allocation != "" {
			name += " (job " + p.Allocation + ")"
		}
		for _, h := range p.Hosts {
			if h.State == "up" {
				up++
			} else if h.Error != "" && lost < lostRows {
				lost++
				cause, _, _ := strings.Cut(h.Error, "\n")
				fmt.Fprintf(&notes, "%s: host %s: %.300s\n", p.Name, h.Name, cause)
			}
		}
		fmt.Fprintf(table, "%s\t%d\t%v\t%d/%d\t%d/%d\t%d\t%d\n",
			name, p.Pid, time.Since(p.Started).Truncate(time.Second), up, len(p.Hosts), p.SlotsInUse, p.Slots, p.JobsRunning, p.JobsWaiting)
	}
	table.Flush()
	return b.String() + notes.String()
}

// lostRows is how many of a pool's lost hosts are explained below the table.
const lostRows = 4
