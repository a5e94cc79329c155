//go:build linux

package test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// unseen moves a job to a folder that only the head has.
func (j *job) unseen() *job {
	j.t.Helper()
	var err error
	j.Dir, err = os.MkdirTemp(headDir, "job")
	check(j.t, err)
	check(j.t, os.Chmod(j.Dir, 0o777))
	return j
}

func (j *job) holds(name, want string) *job {
	j.t.Helper()
	if got, err := os.ReadFile(j.path(name)); string(got) != want {
		j.fatalf("%s holds %.80q (%v), want %.80q", name, got, err, want)
	}
	return j
}

// ownCaches gives each host a cache of its own, as machines with no shared folder have.
func (g hostGroup) ownCaches(t *testing.T, user *cluster.User, size string) {
	for _, host := range g {
		dir := user.Home + "/.cache/golaunch-files"
		check(t, tools.Run(user.Command("mkdir", "-p", dir)))
		check(t, tools.Run(host.Command("mount", "-t", "tmpfs", "-o", fmt.Sprintf("mode=700,uid=%d,size=%s", user.ID, size), "tmpfs", dir)))
		t.Cleanup(func() { check(t, tools.Run(host.Command("umount", "-l", dir))) })
	}
}

func workDirs(host *cluster.Host, user *cluster.User) []string {
	dirs, _ := filepath.Glob(host.Path(user.Home + "/.cache/golaunch-files/work/*/*"))
	return dirs
}

func TestShippedProgramRunsThoughTheHomeAllowsNone(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "-H", "node1", "--ship", ".", "./rank").as(newUser(t, cluster.Account{NoExec: true})).unseen().write("rank", "#!/bin/sh\nhostname")
	check(t, os.Chmod(j.path("rank"), 0o755))
	j.succeeds().prints("node1")
	golaunch(t, "-H", "node1", "--ship", ".", "sh", "-c", "chmod +x a.so.1; ./a.so.1").as(newUser(t, cluster.Account{NoExec: true})).unseen().
		write("a.so.1", "#!/bin/sh\nhostname").succeeds().prints("node1")
}

func TestShippedFolderIsTheWorkingDirectoryAndResultsComeBack(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		const rank = `#!/bin/sh
			mkdir -p out; cat input >out/$RANK; ln -sf /etc/passwd out/link$RANK; echo $PWD; exit $1`
		j := p.golaunch(t, 2, strings.Fields("--keep-going --ship . --collect out --collect absent ./rank 0")...).unseen().write("input", "text").write("rank", rank)
		check(t, os.Chmod(j.path("rank"), 0o755))
		j.exits(0).warns("--collect found no absent on any host")
		own, _ := os.Hostname()
		first, last := own, own
		if p.remote {
			first, last = "node1", "node2"
		}
		j.holds("collected/"+first+"/out/0", "text").holds("collected/"+last+"/out/1", "text")
		if to, _ := os.Readlink(j.path("collected/" + first + "/out/link0")); to != "/etc/passwd" || j.has("out") {
			j.fatalf("the link leads to %q, or ranks ran in the head's own folder", to)
		}
		for _, dir := range j.stdout.lines() {
			if _, err := os.Stat(dir); err == nil {
				t.Errorf("%s is left", dir)
			}
		}

		again := p.golaunch(t, 2, strings.Fields("--keep-going --ship . --collect out ./rank 3")...)
		again.Dir = j.Dir
		again.write("input", "edited").exits(3).warns("earlier results", first+".~1~")
		again.holds("collected/"+first+"/out/0", "edited").holds("collected/"+first+".~1~/out/0", "text")
	})
}

func TestMistakesInShippingAreRefusedBeforeAnyLogin(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"--ship absent":                           "absent: no such file",
		"--ship . --ship-limit 1K":                "the largest parts are large",
		"--ship . --wdir /tmp":                    "cannot be /tmp",
		"--collect ../up":                         `"../up" has no place`,
		"--collect ck*":                           "takes no pattern",
		"--collect out -n 1 --wdir a true : -n 1": "any of the programs' directories",
		"--login-env --prefix /opt":               "--prefix adds to the head's PATH",
		"--log-dir a --output-filename b":         "keep one",
		"--collect-to there":                      "goes with --collect",
		"--ship-limit 1G":                         "goes with --ship",
		"--min-hosts 1":                           "--max-restarts",
		"--restart-delay 1s --replace-ranks 1":    "--max-restarts",
		"--preload-files large,absent":            "absent: no such file",
	} {
		golaunch(t, strings.Fields("-H absent.invalid "+flags+" true")...).write("large", strings.Repeat("x", 5000)).exits(125).warns(want).omits("invalid")
	}
}

func TestHostsPassFilesOnUnlessTheyCannotReachEachOther(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:4], newUser(t, cluster.Account{})
	g.ownCaches(t, user, "100m")
	const size = 6 << 20
	// From the kernel's count for the host's SSH connection, with the head as the parent of all.
	const received = `ss -Htin "( dport = :$(echo $SSH_CONNECTION | cut -d' ' -f2) )" | grep -o 'bytes_received:[0-9]*' | cut -d: -f2`
	fromHead := func() (hosts int) {
		data := make([]byte, size)
		rand.Read(data)
		j := g.golaunch(t, "--fan-out 100 --ship .", script(received)...).as(user).unseen().write("data", string(data)).succeeds()
		for _, line := range j.stdout.lines() {
			var n int
			if _, err := fmt.Sscan(line, &n); err == nil && n > size {
				hosts++
			}
		}
		return hosts
	}
	g.golaunch(t, "", "true").as(user).succeeds() // the daemon's own upload
	if n := fromHead(); n != 1 {
		t.Errorf("the head sent the files to %d hosts, want 1", n)
	}
	for _, host := range g {
		check(t, tools.Run(host.Command("nft", "add table inet only_ssh; add chain inet only_ssh input { type filter hook input priority 0; };",
			"add rule inet only_ssh input tcp flags & (syn | ack) == syn tcp dport != 22 iifname eth0 drop")))
		t.Cleanup(func() { check(t, tools.Run(host.Command("nft", "delete table inet only_ssh"))) })
	}
	if n := fromHead(); n != len(g) {
		t.Errorf("behind firewalls, the head sent the files to %d hosts, want %d", n, len(g))
	}
}

func TestFullDiskFailsItsHostBeforeAnyRankStarts(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:3], newUser(t, cluster.Account{})
	g[:1].ownCaches(t, user, "1m")  // too small for the chunks
	g[1:2].ownCaches(t, user, "4m") // and for the files beside them
	g[2:].ownCaches(t, user, "100m")
	data := make([]byte, 3<<20)
	rand.Read(data)
	j := g.golaunch(t, "--ship . --collect data", "echo", "ran").as(user).unseen().write("data", string(data)).exits(125).prints()
	j.warns(g[0].Name, "is full").warns(g[1].Name, "is full").omits(g[2].Name)
	for i, host := range g {
		chunks, _ := filepath.Glob(host.Path(user.Home + "/.cache/golaunch-files/chunks/*"))
		if left := workDirs(host, user); len(left) > 0 || i < 2 && len(chunks) > 0 || j.has("collected") {
			t.Errorf("%s has kept %q and %q, or something was collected", host.Name, left, chunks)
		}
	}
}

func TestChunksOfEarlierJobsGiveWayOnAFullDisk(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	g.ownCaches(t, user, "5m")
	data := make([]byte, 2<<20)
	for range 3 {
		rand.Read(data)
		g.golaunch(t, "--ship .", "sh", "-c", "wc -c <data").as(user).unseen().write("data", string(data)).succeeds().prints("2097152")
	}
}

func TestChunksGiveWayToTheHeadsOwnCopy(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, with("-np 1 --ship data", script("wc -c <data"))...)
	check(t, os.Mkdir(j.path("cache"), 0o700))
	check(t, unix.Mount("tmpfs", j.path("cache"), "tmpfs", 0, "size=4m"))
	t.Cleanup(func() { check(t, unix.Unmount(j.path("cache"), unix.MNT_DETACH)) })
	check(t, os.MkdirAll(j.path("cache/golaunch-files/chunks"), 0o700))
	data := make([]byte, 500_000)
	rand.Read(data)
	j.write("cache/golaunch-files/chunks/old", strings.Repeat("x", 4_000_000)).write("data", string(data))
	j.setenv("XDG_CACHE_HOME=" + j.path("cache")).succeeds().prints("500000")
}

func TestSpareGetsTheFirstSnapshotAndOthersKeepTheirDirectory(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:3], newUser(t, cluster.Account{})
	g.ownCaches(t, user, "10m")
	const rank = `echo "$GOLAUNCH_RESTART: $(uname -n) has $(cat input)" $(cat saved 2>/dev/null); echo saved >saved; echo up
		[ $GOLAUNCH_RESTART = 1 ] || exec sleep 3600`
	j := g[:2].golaunch(t, "--ship . --collect saved --max-restarts 1 --spare-hosts "+g[2].Name, script(rank)...).as(user).unseen()
	j.write("input", "first").start().await(2, "up").write("input", "edited")
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	for _, want := range []string{"1: " + g[0].Name + " has first saved", "1: " + g[2].Name + " has first"} {
		if !slices.Contains(j.exits(0).stdout.lines(), want) {
			j.fatalf("stdout lacks %q", want)
		}
	}
	for _, host := range g { // the login that cleans the lost one brings its results too
		j.holds("collected/"+host.Name+"/saved", "saved\n")
		if left := workDirs(host, user); len(left) > 0 {
			j.fatalf("%s has kept %q", host.Name, left)
		}
	}
}

func TestResultsThatCannotBeWrittenStayAndFailTheJob(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	j := g.golaunch(t, "--ship . --collect out --collect-to /proc/absent", script("echo result >out; echo $PWD")...).as(user).unseen().exits(125)
	dir := j.stdout.lines()[0]
	j.warns(g[0].Name, "not collected", "they stay in "+dir).warns("their folder cannot be written")
	if text, err := os.ReadFile(dir + "/out"); string(text) != "result\n" {
		t.Errorf("the host has %q, %v", text, err)
	}
}

func TestInterruptedJobsResultsAreCollected(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, with("--ship . --collect out", script(`trap 'echo saved >out; exit' TERM; echo up; while :; do sleep 0.1; done`))...).unseen()
		j.start().await(1, "up").signal(unix.SIGTERM).exits(143)
		if found, _ := filepath.Glob(j.path("collected/*/out")); len(found) != 1 {
			j.fatalf("collected %q", found)
		}
	})
}

func TestPreloadedMPIProgramRunsWhereItIsNot(t *testing.T) {
	eachPlace(t, libraries[:1], func(t *testing.T, lib library, p place) {
		program, err := os.ReadFile(lib.program(t, "allreduce"))
		check(t, err)
		j := p.golaunch(t, 2, "--preload-binary", "./only-here").unseen().write("only-here", string(program))
		check(t, os.Chmod(j.path("only-here"), 0o755))
		if p.remote {
			j.exits(0).prints(sums(1, 1)...)
		} else {
			j.exits(0).prints(sums(2)...)
		}
	})
}

func TestPythonScriptIsShippedAndItsInterpreterIsNot(t *testing.T) {
	t.Parallel()
	needHosts(t)
	python := golaunch(t).write("python3", "#!/bin/sh\necho \"$0 $1\" $(ls)\n").path("python3")
	check(t, os.Chmod(python, 0o755))
	for line, want := range map[string]string{
		"--ship proj proj/fit.py":      "./fit.py fit.py lib.py",
		"--ship proj DIR/proj/fit.py":  "./fit.py fit.py lib.py",
		"--preload-binary proj/fit.py": "./fit.py fit.py",
	} {
		j := golaunch(t, strings.Fields("-H node1 "+line)...).unseen().setenv("PYTHON_EXEC=" + python)
		j.Args[len(j.Args)-1] = strings.Replace(j.Args[len(j.Args)-1], "DIR", j.Dir, 1)
		check(t, os.Mkdir(j.path("proj"), 0o755))
		j.write("proj/fit.py", "").write("proj/lib.py", "").succeeds().prints(python + " " + want)
	}
}

func TestPreloadedFilesKeepTheirRelativePaths(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, with("--preload-files in/a,b", script("echo $(find . -type f | sort)"))...).unseen()
		check(t, os.Mkdir(j.path("in"), 0o755))
		j.write("in/a", "").write("in/other", "").write("b", "").succeeds().prints("./b ./in/a")
	})
}

func TestShippingWorksInAPoolAndIsOnlyTriedByACheck(t *testing.T) {
	t.Parallel()
	needHosts(t)
	name := "ship" + strings.ToLower(rand.Text()[:8])
	t.Cleanup(func() { golaunch(t, "--pool-stop", name).wait() })
	golaunch(t, strings.Fields("-H node1 --ship . --check ./absent")...).unseen().exits(127).warns("./absent not found", "--ship")
	for _, flags := range []string{"--check", "--dry-run --bind-to core", "--pool " + name, "--pool " + name} {
		j := golaunch(t, strings.Fields("-H node1,node2 --ship . --collect out "+flags+" ./rank")...).unseen().write("rank", "#!/bin/sh\necho $RANK >out\n")
		j.tag += "none" // the pool's processes outlive the job
		check(t, os.Chmod(j.path("rank"), 0o755))
		if j.succeeds(); strings.HasPrefix(flags, "--pool") {
			j.holds("collected/node2/out", "1\n")
		} else if j.has("collected") {
			j.fatalf("something was collected")
		}
	}
}

func TestTerminalShowsTheBytesShipped(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	check(t, g[1].Cut()) // which keeps the launch going
	defer func() { check(t, g[1].Restore()) }()
	data := make([]byte, 2<<20)
	rand.Read(data)
	term := g.golaunch(t, "--ship . --host-timeout 1h --wait-for-hosts 1h", "true").unseen().write("data", string(data)).onTerminal()
	term.start().await(1, "2M of 2M shipped").signal(unix.SIGTERM).wait()
}

func TestLoginEnvironmentReplacesTheHeads(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "dash", "zsh", "tcsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			needFiles(t, "/usr/bin/"+shell)
			const sh = "echo noise; PATH=$HOME/env:$PATH; export PATH; sleep 3600 &\n"
			user := newUser(t, cluster.Account{Shell: "/usr/bin/" + shell, Files: map[string]string{
				".profile": sh, ".zprofile": sh, ".login": "echo noise; setenv PATH $HOME/env:$PATH\n",
				".config/fish/config.fish": "if status is-interactive; set -x PATH $HOME/env $PATH; end\n",
				"env/own-python":           "#!/bin/sh\necho \"$RANK in $PWD: ${SECRET-none} $GIVEN\"\n",
			}})
			check(t, os.Chmod(user.Home+"/env/own-python", 0o755))
			run := func(flags string) *job {
				return golaunch(t, strings.Fields("-H node1,localhost --wdir ~/env -x GIVEN=yes "+flags+" own-python")...).as(user).unseen().setenv("SECRET=1", "SHELL=/usr/bin/"+shell)
			}
			run("--login-env").succeeds().prints("0 in "+user.Home+"/env: none yes", "1 in "+user.Home+"/env: none yes")
			if shell == "bash" {
				run("--login-env -genvnone").succeeds()
				run("--wdir ~").exits(127).warns("node1", "own-python not found", "the head's PATH", "--login-env")
			}
		})
	}
}

func TestLoginThatNeverEndsIsExplained(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{Files: map[string]string{".profile": "exec true\n"}})
	golaunch(t, "-H", "node1", "--login-env", "true").as(user).exits(125).warns("node1", "/bin/bash", "without running its command", "--login-env")
}

func TestTemporaryFolderThatAHostLacksGivesWay(t *testing.T) {
	t.Parallel()
	needHosts(t)
	own := golaunch(t).unseen().Dir
	golaunch(t, with("-H localhost,node1", script(`echo "$RANK ${TMPDIR-none}"; rm "$(mktemp)"`))...).setenv("TMPDIR="+own).succeeds().prints("0 "+own, "1 none")
}
