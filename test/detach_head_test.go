//go:build linux

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/proc"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// A laptop is a host that alone has a user's key, known hosts and golaunch.
type laptop struct {
	*cluster.Host
	user *cluster.User
	dir  string // private to it
}

func newLaptop(t *testing.T, host *cluster.Host) laptop {
	t.Helper()
	const config = "IdentityFile /tmp/laptop/id_ed25519\nUserKnownHostsFile /tmp/laptop/known_hosts\n"
	l := laptop{host, newUser(t, cluster.Account{Files: map[string]string{".ssh/config": config}}), "/tmp/laptop"}
	dir, ssh := host.Path(l.dir), filepath.Join(l.user.Home, ".ssh")
	check(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chown(dir, l.user.ID, l.user.ID))
	check(t, tools.Run(exec.Command("mv", ssh+"/id_ed25519", ssh+"/known_hosts", dir)))
	// A process copies it, so that no child forked meanwhile holds the file open.
	// The release build is a fraction of the other's size to upload.
	check(t, tools.Run(exec.Command("install", built(t).release, dir)))
	return l
}

// golaunch prepares a command on the laptop, whose store the hosts do not see.
func (l laptop) golaunch(t *testing.T, args ...string) *job {
	t.Helper()
	j := golaunch(t)
	j.become(l.user)
	id := strconv.Itoa(l.user.ID)
	enter := l.Command("setpriv", append([]string{"--reuid", id, "--regid", id, "--clear-groups", "env", "--chdir", j.Dir, l.dir + "/golaunch"}, args...)...)
	j.Path, j.Args, j.SysProcAttr.Credential = enter.Path, enter.Args, nil
	return j.setenv("XDG_STATE_HOME=" + l.dir)
}

func (l laptop) detaching(t *testing.T, head *cluster.Host, flags string, command ...string) *detached {
	t.Helper()
	j := l.golaunch(t, with("--detach --head "+head.Name+" "+flags, command)...)
	return &detached{job: j, command: func(args ...string) *job { return l.golaunch(t, args...) }}
}

func isDetachedHead(p proc.Process) bool {
	args := p.Args()
	return len(args) == 2 && args[1] == "--golaunch-detached" && !strings.Contains(p.Parent().String(), "--golaunch-")
}

// The subtests take turns, since they cut the laptop off and count processes.
func TestHeadOnAnotherHost(t *testing.T) {
	t.Parallel()
	all := borrowGroup(t)
	l, g := newLaptop(t, all[0]), all[1:4]
	head, other, spare := g[0], g[1], g[2]
	hosts := "-H " + g[:2].names()

	t.Run("JobOutlivesTheLaptopsNetworkAndKeepsEveryByte", func(t *testing.T) {
		const size = 20_000_000
		check(t, os.WriteFile(l.Path(l.dir+"/hosts"), []byte(head.Name+"\n"+other.Name+"\n"), 0o644))
		d := l.detaching(t, head, "--hostfile "+l.dir+"/hosts", except(0,
			fmt.Sprint("probe await go; probe random ", size, "; touch done"),
			fmt.Sprint("probe await go; probe random ", size, " >&2; probe await done; exit 3"))...).launch()
		if !strings.HasSuffix(d.name, "@"+head.Name) {
			d.fatalf("the name lacks the host")
		}
		d.command("--status", "--head", head.Name).succeeds().mentions(d.name+" running", "2 2/2")
		check(t, l.Cut())
		d.write("go", "").wait()
		g.isLeftBy(d.job)
		check(t, l.Restore())

		want := golaunch(t, "probe", "random", strconv.Itoa(size)).succeeds().stdout.String()
		j := d.attach("--report", "report.json").exits(3)
		report, whole := strings.CutPrefix(j.stderr.String(), want)
		if j.stdout.String() != want || !whole || !strings.HasPrefix(strings.TrimSpace(report), "golaunch: rank 1 on "+other.Name+" failed") {
			t.Fatalf("got %d bytes on stdout and %d on stderr, which are not the ranks' %d and a report", len(j.stdout.String()), len(j.stderr.String()), size)
		}
		j.blames("exit", 1, other.Name)
		if e := d.listed(); e.State != "failed" || *e.ExitCode != 3 || e.Head != head.Name {
			t.Errorf("the job is listed as %+v", e)
		}
		g.isLeftBy(j)
	})

	t.Run("SpareIsSignedForAtTheStartAndLaterLoginsAreNot", func(t *testing.T) {
		d := l.detaching(t, head, hosts+" --max-restarts 2 --spare-hosts "+spare.Name, script("echo $GOLAUNCH_RESTART $(hostname); touch up.$GOLAUNCH_RESTART.$RANK; "+forever)...).launch()
		check(t, l.Cut())
		for restart, host := range []*cluster.Host{other, spare} {
			d.eventually("the ranks", func() bool { return d.has(fmt.Sprintf("up.%d.0", restart)) && d.has(fmt.Sprintf("up.%d.1", restart)) })
			killingDaemon(t, host)
		}
		d.wait()
		check(t, l.Restore())
		d.attach().exits(125).prints("0 "+head.Name, "0 "+other.Name, "1 "+head.Name, "1 "+spare.Name).reports("has of its own")
		g.isLeftBy(d.job)
	})

	t.Run("RanksHaveTheLaptopsVariablesDirectorySettingsAndInputFile", func(t *testing.T) {
		d := l.detaching(t, head, "-wdir "+sharedDir, script(`echo "$MINE $PWD $(cat)"; `+forever)...)
		check(t, os.WriteFile(l.Path(l.dir+"/params"), []byte("orte_tag_output = 1\n"), 0o644))
		d.setenv("MINE=caf\xe9", "OMPI_MCA_mca_base_param_files="+l.dir+"/params").write("input", "typed").within(`exec "$@" <input`)
		follower := d.launch().attach().start().await(1, "<stdout>:caf\xe9 "+sharedDir+" typed\n")
		left := d.attach().start().await(1, "typed")
		signalAll(unix.SIGINT, slices.DeleteFunc(left.processes(), func(p proc.Process) bool { return int(p) == left.Process.Pid })...) // not nsenter
		left.exits(130).reports("left running")
		d.stop()
		follower.exits(143)
		g.isLeftBy(d.job)

		// The file of --daemon is only on the laptop.
		l.detaching(t, head, hosts+" --check --daemon "+l.dir+"/golaunch").succeeds().mentions(other.Name + " yes")

		piped := l.detaching(t, head, "", "cat")
		piped.within(`{ echo text; } | "$@"`)
		piped.launch().reports("nothing from the pipe")
		piped.attach().succeeds().prints()
	})

	t.Run("OnlyHostsThatHaveTheLaptopsTMPDIRUseIt", func(t *testing.T) {
		check(t, os.Mkdir(other.Path(l.dir), 0o755))
		defer os.Remove(other.Path(l.dir))
		d := l.detaching(t, head, hosts, script(`echo "$(hostname) ${TMPDIR-none}"`)...)
		d.setenv("TMPDIR=" + l.dir)
		d.launch().attach().succeeds().prints(head.Name+" none", other.Name+" "+l.dir)
	})

	t.Run("StopEndsTheRanksOfAKilledHeadThere", func(t *testing.T) {
		d := l.detaching(t, head, hosts+" --reconnect 1h", script(saving)...).launch()
		follower := d.attach().start().await(2, "up")
		signalling(isDetachedHead, unix.SIGKILL)(t, head)
		follower.exits(125).reports("it was killed", "--stop "+d.name)
		if d.stop(); !d.has("saved.1") {
			d.fatalf("the rank that outlived its head had no SIGTERM")
		}
		g.isLeftBy(d.job)
	})

	t.Run("LaptopSignsAllFirstLoginsOfAPoolThere", func(t *testing.T) {
		pool := "--pool p --daemon " + l.dir + "/golaunch "
		// A first try that fails must not leave a pool that nobody signs for.
		check(t, spare.StopSSH())
		l.detaching(t, head, pool+"-H "+g.names(), "true").exits(125).warns("host " + spare.Name)
		check(t, spare.StartSSH(raceVariable()))

		first := l.detaching(t, head, pool+"-n 1 -H "+g.names(), "hostname").launch()
		first.attach().succeeds().prints(head.Name)
		d := l.detaching(t, head, pool, script("hostname; "+forever)...).launch()
		follower := d.attach().start().await(len(g), "node")
		if d.stderr.String() != "" {
			d.fatalf("want no warning")
		}
		d.command("--status", "--head", head.Name).succeeds().mentions(d.name+" running", "3/3 3/3 1 0")
		d.command("--pool-stop", "p", "--head", head.Name).succeeds()
		follower.exits(143).prints(head.Name, other.Name, spare.Name).reports("its pool was stopped")
		g.isLeftBy(d.job)
	})

	t.Run("PoolThereHasAllListedHostsAndOutlastsAnotherAllocationsStop", func(t *testing.T) {
		check(t, os.WriteFile(l.Path(l.dir+"/nodes"), []byte(hostFile(g)), 0o644))
		inJob := func(id string) []string { return []string{"PBS_JOBID=" + id, "PBS_NODEFILE=" + l.dir + "/nodes"} }
		run := func(flags string, command ...string) *detached {
			d := l.detaching(t, head, "--pool p "+flags, command...)
			d.setenv(inJob("1")...)
			return d.launch()
		}
		run("--nnodes 1", "hostname").attach().succeeds().prints(head.Name)
		time.Sleep(3 * time.Second) // in which the pool looks for the file
		d := run("--nnodes 3", script("hostname; "+forever)...)
		follower := d.attach().start().await(len(g), "node")
		d.command("--pool-stop", "p", "--head", head.Name).setenv(inJob("2")...).exits(0).warns("no pool p")
		d.command("--pool-stop", "p", "--head", head.Name).setenv(inJob("1")...).succeeds()
		follower.exits(143)
		g.isLeftBy(d.job)
	})

	t.Run("HeadsHostIsWaitedForAndFindsTheLaptopsProgram", func(t *testing.T) {
		check(t, head.StopSSH())
		d := l.detaching(t, head, "--wait-for-hosts 1h --preload-binary -genvlist PATH", "hostname")
		d.write("hostname", "#!/bin/sh\necho mine $HOME\n").setenv("PATH=" + d.Dir + ":/usr/bin:/bin")
		check(t, os.Chmod(d.path("hostname"), 0o755))
		up := make(chan error, 1)
		time.AfterFunc(time.Second, func() { up <- head.StartSSH(raceVariable()) })
		defer func() { check(t, <-up) }()
		d.launch().attach().exits(0).prints("mine " + l.user.Home)
	})

	t.Run("LaptopsKnownHostsDecide", func(t *testing.T) {
		// The hosts get all that a login needs, so that only the laptop objects.
		for _, name := range []string{"id_ed25519", "known_hosts"} {
			check(t, l.user.WriteFile(".ssh/"+name, readFile(t, l.Path(l.dir+"/"+name))))
		}
		known := l.Path(l.dir + "/known_hosts")
		before := readFile(t, known)
		check(t, l.user.WriteFile(".ssh/config", "Match exec \"test -d /tmp/laptop\"\nUserKnownHostsFile /tmp/laptop/known_hosts\n"))
		for line := range strings.Lines(before) {
			if names, key, _ := strings.Cut(line, " "); slices.Contains(strings.Split(names, ","), other.Name) {
				check(t, os.WriteFile(known, []byte(before+"@revoked * "+key), 0o600))
			}
		}
		defer func() { check(t, os.WriteFile(known, []byte(before), 0o600)) }()
		l.detaching(t, head, hosts, "true").exits(125).prints().warns("host "+other.Name, "revoked")
		l.detaching(t, other, hosts, "true").exits(125).prints().warns("host "+other.Name, "cannot be the head", "revoked")
	})
}

// Login nodes share the store, and nothing else.
func TestJobOfAnotherLoginNodeIsReachedByItsName(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:1]
	user := newUser(t, cluster.Account{})
	command := func(args ...string) *job { return golaunch(t, args...).as(user) }
	d := (&detached{job: command(with("--detach --head "+g[0].Name, script("echo up; "+forever))...), command: command}).launch()
	command("--status").succeeds().mentions(d.name+" elsewhere", "its head is on "+g[0].Name)
	d.name, _, _ = strings.Cut(d.name, "@")
	follower := d.attach().start().await(1, "up")

	check(t, g[0].StopSSH())
	d.attach().exits(125).prints("up").reports("cannot reach "+g[0].Name, "may still be running")
	check(t, g[0].StartSSH(raceVariable()))
	d.stop()
	follower.exits(143)

	logins := g[0].SSHLog()
	d.attach().exits(143).prints("up")
	if strings.Count(g[0].SSHLog(), "Accepted") != strings.Count(logins, "Accepted") {
		t.Error("a job that has ended took a login")
	}
	g.isLeftBy(d.job)
}
