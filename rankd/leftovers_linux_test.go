package rankd

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// remains are the processes of a host with one rank, and a file that it has made.
type remains struct {
	daemon, rank, escaped process
	shared                string
}

// populate starts a rank that makes shared memory as MPICH 4 does, and a child
// that has neither its session, its variables nor its descriptors.
func (h *host) populate(job int) (c remains) {
	h.t.Helper()
	c.shared = "/dev/shm/mpich_shar_tmp" + rand.Text()
	h.t.Cleanup(func() { os.Remove(c.shared) })
	h.start(job, 1, `ask 'cmd=init pmi_version=1 pmi_subversion=1'; : >`+c.shared+`
		ask "cmd=put kvsname=$GOLAUNCH_JOB_ID key=-bcast-1-0 value=`+hex.EncodeToString([]byte(c.shared))+`"
		echo $PPID; echo $$; (setsid env -i sh -c 'echo $$; exec sleep 1000 >&- 2>&- 3>&-' &); exec sleep 1000`)
	c.daemon, c.rank, c.escaped = h.process(), h.process(), h.process()
	h.eventually("the file to be listed", func() bool {
		return slices.Contains((&folder{path: h.folders()[0]}).registered(), c.shared)
	})
	return c
}

func (h *host) killBoth(c remains) {
	h.t.Helper()
	c.daemon.signal(syscall.SIGSTOP)
	must(h.t, h.keeper.Process.Kill())
	h.eventually("the keeper to die", func() bool { return syscall.Kill(h.keeper.Process.Pid, 0) != nil })
	c.daemon.signal(syscall.SIGKILL)
	h.eventually("the daemon to die", func() bool { return !c.daemon.alive() })
}

// awaitFilesGone allows for another test's daemon, which may have found a dead
// host's files first, and be in the midst of removing them.
func (h *host) awaitFilesGone(c remains) {
	h.t.Helper()
	h.eventually("the files to go", func() bool { return len(h.folders()) == 0 && !exists(c.shared) })
}

func (c remains) left() string {
	return fmt.Sprintf("daemon %v, rank %v, escaped child %v, file %v", c.daemon.alive(), c.rank.alive(), c.escaped.alive(), exists(c.shared))
}

const (
	nothingLeft = "daemon false, rank false, escaped child false, file false"
	allLeft     = "daemon true, rank true, escaped child true, file true"
)

func TestNewDaemonEndsWhatEarlierGenerationsLeft(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*host, remains){
		"waiting to reconnect": func(h *host, _ remains) { must(h.t, h.conn.Close()) },
		"stopped": func(h *host, c remains) {
			c.daemon.signal(syscall.SIGSTOP)
			must(h.t, h.keeper.Process.Signal(syscall.SIGSTOP))
		},
		"killed with its keeper": (*host).killBoth,
	} {
		t.Run(name, func(t *testing.T) {
			old := newHost(t, resumable)
			c := old.populate(0)
			lose(old, c)
			h := newHost(t, resumable, generation(old, 2))
			h.prepare(h.job(0, 1, "true"))
			if c.daemon.alive() || c.rank.alive() || c.escaped.alive() {
				t.Error(c.left())
			}
			old.awaitFilesGone(c)
			old.awaitExit()
			h.hasFolders(2)
			h.send(&proto.Clear{})
			if m := next[proto.Cleared](h); m.Err != "" {
				t.Error(m.Err)
			}
			h.finish()
		})
	}
}

func TestNewDaemonEndsAKeeperThatWasStoppedFromTheStart(t *testing.T) {
	t.Parallel()
	old := newHost(t, resumable, func(h *host) {
		h.greeted = func() { must(t, h.keeper.Process.Signal(syscall.SIGSTOP)) }
	})
	old.sync()
	h := newHost(t, resumable, generation(old, 2))
	old.awaitExit()
	h.finish()
}

func TestNewDaemonSparesOtherPoolsHostsAndLaterGenerations(t *testing.T) {
	t.Parallel()
	otherPool := newHost(t)
	later := newHost(t, generation(otherPool, 2), func(h *host) { h.setup.Pool = rand.Text() })
	otherHost := newHost(t, generation(later, 0), func(h *host) { h.setup.Host = 1 })
	others := map[*host]remains{otherPool: otherPool.populate(0), later: later.populate(0), otherHost: otherHost.populate(0)}

	h := newHost(t, generation(later, 1))
	h.prepare(h.job(0, 1, "true"))
	h.finish()
	for other, c := range others {
		if got := c.left(); got != allLeft {
			t.Errorf("%+v: %s", other.setup, got)
		}
		other.hasFolders(2)
	}
}

func TestKeeperRemovesTheFilesOfAKilledDaemon(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	c := h.populate(0)
	c.daemon.signal(syscall.SIGKILL)
	h.awaitExit()
	if got := c.left(); got != nothingLeft {
		t.Error(got)
	}
	h.hasFolders(0)
}

func TestForgetRemovesTheFilesOfItsJobAlone(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	kept, forgotten := h.populate(0), h.populate(1)
	h.send(&proto.Forget{Job: 1})
	list := (&folder{path: h.folders()[0]}).list(1)
	h.eventually("the job's files to go", func() bool { return !exists(forgotten.shared) && !exists(list) })
	if got := kept.left(); got != allLeft {
		t.Error(got)
	}
}

func TestNextJobRemovesTheFilesOfOneThatWasKilledWhole(t *testing.T) {
	t.Parallel()
	dead := newHost(t)
	for i := range 3 * namesAtOnce {
		must(t, os.WriteFile(fmt.Sprint(dead.tmp, "/", i), nil, 0o600))
	}
	c := dead.populate(0)
	dead.killBoth(c)
	newHost(t, sameMachine(dead)).finish()
	dead.awaitFilesGone(c)
}

func TestOnlyWhatIsCertainlyADeadJobsIsRemoved(t *testing.T) {
	t.Parallel()
	tmp, elsewhere := t.TempDir(), t.TempDir()
	plant := func(parent, name, record string) string {
		dir := filepath.Join(parent, folderPrefix+name)
		must(t, os.Mkdir(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, recordName), []byte(record), 0o600))
		return dir
	}
	complete := bootID() + "\x00" + tmp + "\x00\x00"
	dead, target := plant(tmp, "dead", complete), plant(elsewhere, "target", complete)
	link, open := filepath.Join(tmp, folderPrefix+"link"), plant(tmp, "open", complete)
	must(t, os.Symlink(target, link))
	must(t, os.Chmod(open, 0o777))
	spared := []string{
		link, open, filepath.Join(target, recordName), plant(tmp, "new", ""), plant(tmp, "half", bootID()+"\x00"),
		plant(tmp, "remote", "another boot\x00"+tmp+"\x00\x00"),
	}
	if os.Geteuid() == 0 {
		foreign := plant(tmp, "foreign", complete)
		must(t, os.Chown(foreign, 1, 1))
		spared = append(spared, foreign)
	}
	beside, cutShort := filepath.Join(tmp, "beside"), filepath.Join(tmp, "cut")
	must(t, os.WriteFile(beside, nil, 0o600))
	must(t, os.WriteFile(cutShort, nil, 0o600))
	list := beside + "\x00" + target + "\x00" + filepath.Join(link, recordName) + "\x00" + cutShort
	must(t, os.WriteFile((&folder{path: dead}).list(0), []byte(list), 0o600))

	newHost(t, func(h *host) { h.tmp = tmp }).finish()
	if exists(dead) || exists(beside) {
		t.Error("the dead job's files are left")
	}
	for _, path := range append(spared, cutShort) {
		if !exists(path) {
			t.Errorf("%s has been removed", path)
		}
	}
}

func TestEmptyFolderOfADaemonThatWasKilledIsReclaimed(t *testing.T) {
	for name, removed := range map[string]bool{
		"me2fwhlxxcs5zj4w-2-0-1": true, "me2fwhlxxcs5zj4w-2-0-1.mine": false,
		"1000": false, "a-user-1-2-3": false, "experiment_batch-2026-12-31": false,
	} {
		path := filepath.Join(t.TempDir(), folderPrefix+name)
		if err := os.Mkdir(path, 0o700); err != nil {
			t.Fatal(err)
		}
		reclaim(path)
		if _, err := os.Stat(path); (err != nil) != removed {
			t.Errorf("%s: want it removed: %v; got %v", name, removed, err)
		}
	}
}

func TestFolderWithAnEmptyRecordIsReclaimedOnlyIfThatIsOldAndFree(t *testing.T) {
	for _, c := range []struct {
		age             time.Duration
		locked, removed bool
	}{{0, false, false}, {time.Hour, true, false}, {time.Hour, false, true}} {
		f, err := createFolder(filepath.Join(t.TempDir(), folderName("me2fwhlxxcs5zj4w", 2, 0, 1)), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer f.record.Close()
		if err := errors.Join(f.record.Truncate(0), os.Chtimes(f.record.Name(), time.Time{}, time.Now().Add(-c.age))); err != nil {
			t.Fatal(err)
		}
		if !c.locked {
			_ = syscall.Flock(int(f.record.Fd()), syscall.LOCK_UN) // a Close would leave it to a child that is being started
		}
		reclaim(f.path)
		if _, err := os.Stat(f.path); (err != nil) != c.removed {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestFolderWithAnEmptyRecordAndOtherFilesIsLeftWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), folderName("me2fwhlxxcs5zj4w", 2, 0, 1))
	record := filepath.Join(path, recordName)
	must(t, errors.Join(os.Mkdir(path, 0o700), os.WriteFile(record, nil, 0o600), os.WriteFile(filepath.Join(path, "segment"), nil, 0o600)))
	must(t, os.Chtimes(record, time.Time{}, time.Now().Add(-time.Hour)))
	reclaim(path)
	if entries, err := os.ReadDir(path); len(entries) != 2 {
		t.Errorf("it holds %v: %v", entries, err)
	}
}
