//go:build linux

package test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
)

// all returns the job's head, keepers, daemons and ranks.
func (j *job) all() []proc.Process {
	all := slices.Concat(j.daemonsAndKeepers(), j.ranks(), []proc.Process{proc.Process(j.Process.Pid)})
	slices.Sort(all)
	return slices.Compact(all)
}

// filesOf lists all that user owns below the folders.
func filesOf(user *cluster.User, dirs ...string) []string {
	var paths []string
	for _, dir := range dirs {
		// Other jobs' files come and go meanwhile, so errors mean nothing.
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == user.ID {
				paths = append(paths, path)
			}
			return nil
		})
	}
	return paths
}

func TestNextJobRemovesTheFilesOfKilledJobsOnly(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		user := newUser(t, cluster.Account{Files: map[string]string{"tmp/golaunch-notes": "the user's own"}})
		host, dirs := "localhost", []string{user.Home + "/tmp", "/dev/shm"}
		var g hostGroup
		if p.remote {
			g = borrowGroup(t)[:1]
			host, dirs = g[0].Name, []string{g[0].Path("/tmp"), g[0].Path("/dev/shm")}
		}
		prepare := func(command ...string) *job {
			j := watched(golaunch(t, with("--host-timeout 1h -H "+host, command)...)).as(user)
			if !p.remote {
				j.setenv("TMPDIR=" + dirs[0])
			}
			return j
		}
		start := func() *job {
			return prepare(script(`data=${GOLAUNCH_ERROR_FILE%/*}/data; echo kept >$data; echo up; probe await end; cat $data`)...).start().await(1, "up")
		}
		none := filesOf(user, dirs...)
		running, stopped := start(), start()
		resume := stopped.suspend(stopped.all()...)
		live := filesOf(user, dirs...)

		killed := start()
		killed.killTogether(killed.all()...)
		killed.write("end", "").exits(137)
		if left := filesOf(user, dirs...); len(left) <= len(live) {
			killed.fatalf("the killed job left nothing to remove among %q", left)
		}

		next := prepare("true").succeeds()
		leaves := func(want []string) {
			t.Helper()
			defer func() { t.Logf("the files are %q, want %q", filesOf(user, dirs...), want) }()
			next.eventually("only the files of live jobs to be left", func() bool { return slices.Equal(filesOf(user, dirs...), want) })
		}
		leaves(live)
		resume()
		running.write("end", "").succeeds().prints("up", "kept")
		stopped.write("end", "").succeeds().prints("up", "kept")
		leaves(none)
		g.isLeftBy(next)
	})
}

func TestNextJobRemovesTheSharedMemoryOfAKilledMPIJob(t *testing.T) {
	each(t, []library{mpich5, mvapich, intel, openmpi5}, func(t *testing.T, lib library) {
		g := borrowGroup(t)[:1]
		// All but Open MPI remove theirs once all ranks have it, so one rank never comes.
		command := except(1, forever, "exec "+lib.program(t, "allreduce"))
		if lib == openmpi5 {
			command = []string{lib.program(t, "quit"), "stay"}
		}
		j := watched(golaunch(t, with("-H "+g.names()+":2", command)...)).start()
		switch lib {
		case openmpi5:
			j.await(1, "staying")
		case mvapich, intel: // their names are random, and must have reached the daemon
			j.shows("rank 0 to wait in MPI_Init", func(s snapshot) bool { return s.count("waiting") == 1 })
		}
		made := func() bool {
			outside, _ := filepath.Glob(g[0].Path("/dev/shm/*[mM][pP][iI]*_*"))
			inside, _ := filepath.Glob(g[0].Path("/dev/shm/*/sm_segment*"))
			return len(outside)+len(inside) > 0
		}
		j.until("the library to make its shared memory", made)
		j.killTogether(j.all()...)
		if j.wait() != 137 || !made() {
			j.fatalf("want a killed job that has left its shared memory")
		}
		g.isLeftBy(g.golaunch(t, "", "true").succeeds())
	})
}

func TestFullTemporaryFolderLosesNoErrorFile(t *testing.T) {
	needHosts(t)
	j := golaunch(t, with("-np 1", script(`echo '{"type": "BadShard"}' >$GOLAUNCH_ERROR_FILE; exit 3`))...)
	check(t, os.Mkdir(j.path("tmp"), 0o777))
	check(t, unix.Mount("tmpfs", j.path("tmp"), "tmpfs", 0, "size=4k"))
	t.Cleanup(func() { check(t, unix.Unmount(j.path("tmp"), unix.MNT_DETACH)) })
	j.write("tmp/page", "full").setenv("TMPDIR=" + j.path("tmp")).exits(3).reports("failed: BadShard")
	if left, _ := os.ReadDir(j.path("tmp")); len(left) != 1 {
		t.Errorf("the full folder holds %v", left)
	}
}
