//go:build linux

package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

// note returns the text of the file that says where results are, if there is one.
func (j *job) note() string {
	notes, _ := filepath.Glob(j.path("collected/uncollected-*.txt"))
	if len(notes) == 0 {
		return ""
	}
	text, _ := os.ReadFile(notes[0])
	return string(text)
}

func TestMistypedPathKeepsResultsAndOneHostsCheckpointKeepsNothing(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:2], newUser(t, cluster.Account{})
	// Rank 1's own log comes back only as its daemon ends, so that asks before any host has the checkpoint.
	const rank = `echo text >other; echo $PWD; [ $RANK = 1 ] && echo text >log && exit
		until [ -e $1 ]; do sleep 0.05; done; echo saved >checkpoint`
	run := func(path string) *job {
		gate := golaunch(t)
		j := g.golaunch(t, "--ship . --collect log --collect "+path, append(script(rank), "sh", gate.path("open"))...).as(user).unseen().start()
		j.until("the log of rank 1", func() bool { return j.has("collected/" + g[1].Name + "/log") })
		gate.write("open", "")
		return j.exits(0)
	}
	j := run("checkpoint").succeeds().holds("collected/"+g[0].Name+"/checkpoint", "saved\n")
	if left := workDirs(g[0], user); len(left) > 0 || j.note() != "" { // the hosts share the home
		j.fatalf("the hosts have kept %q, and the note says %q", left, j.note())
	}
	j = run("chekpoint").warns("found no chekpoint")
	for _, dir := range j.stdout.lines() {
		j.warns("stay in " + dir)
		if _, err := os.Stat(dir + "/other"); err != nil || !strings.Contains(j.note(), dir) {
			j.fatalf("the note says %q, and the host %v", j.note(), err)
		}
	}
}

func TestKilledHeadsResultsAreNamedByANoteAndByTheNextJob(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	j := g.golaunch(t, "--ship . --collect out", script("echo saved >out; echo $PWD; exec sleep 3600")...).as(user).unseen().start().await(1, "\n")
	dir := j.stdout.lines()[0]
	j.until("the note", func() bool { return strings.Contains(j.note(), g[0].Name+":"+dir+"\n") })
	j.signal(unix.SIGKILL).wait()
	g.isLeftBy(j)

	next := func() *job { return g.golaunch(t, "--ship .", "true").as(user).unseen() }
	next().exits(0).warns(g[0].Name, "earlier job", "stay in "+dir)
	if text := readText(t, dir+"/out"); !strings.HasPrefix(text, "saved") {
		t.Errorf("the host has %q", text)
	}
	check(t, os.RemoveAll(dir))
	if next().succeeds(); len(workDirs(g[0], user)) > 0 {
		t.Errorf("the host has kept %q", workDirs(g[0], user))
	}
}

func TestLossOfASpawnedHostsResultsIsReported(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:2], newUser(t, cluster.Account{})
	j := g[:1].golaunch(t, "--ship . --collect out", "probe", "pmi", "init", spawnStep("host", g[1].Name, "probe", "pmi", "init", "hang"), "hang")
	j.as(user).unseen().start().await(1, spawnSucceeded)
	signalling(isDaemon, unix.SIGKILL)(t, g[1])
	j.exits(125).warns(g[1].Name, "not collected", "they stay in")
}

func TestSpawnReturnsToALeftHostThatKeptItsDirectory(t *testing.T) {
	t.Parallel()
	g, user, gate := borrowGroup(t)[:2], newUser(t, cluster.Account{}), golaunch(t)
	const child = "touch log; exec probe pmi init hang"
	j := g[:1].golaunch(t, "-v --keep-going --ship . --collect out", "probe", "pmi", "init",
		spawnStep("host", g[1].Name, "sh", "-c", child), "await="+gate.path("again"), spawnOn(g[1].Name), "finalize")
	j.as(user).unseen().start().await(1, spawnSucceeded)
	terminatingDaemon(t, g[1])
	j.awaitReport("host lost")
	gate.write("again", "")
	j.exits(125).spawned(true, true).warns(g[1].Name, "ranks made files")
}

func TestHostThatComesBackWithoutItsResultsIsNamed(t *testing.T) {
	t.Parallel()
	g, user, gate := borrowGroup(t)[:2], newUser(t, cluster.Account{}), golaunch(t)
	g.ownCaches(t, user, "10m")
	j := g[:1].golaunch(t, "-v --keep-going --ship . --collect out", "probe", "pmi", "init",
		spawnStep("host", g[1].Name, "sh", "-c", "touch out; exec probe pmi init hang"), "await="+gate.path("again"), spawnOn(g[1].Name), "finalize")
	j.as(user).unseen().start().await(1, spawnSucceeded)
	j.losesHost(g[1], killingDaemon)
	for _, dir := range workDirs(g[1], user) {
		check(t, os.RemoveAll(dir))
	}
	j.awaitReport("host lost")
	gate.write("again", "")
	j.exits(125).reports("host " + g[1].Name + " came back without its working directory")
}

func TestHeadOnAnotherHostShipsOnlyFromTheWorkingDirectory(t *testing.T) {
	t.Parallel()
	g := borrowGroup(t)[:2]
	flags := "--head " + g[0].Name + " -H " + g[1].Name
	detaching(golaunch(t, with(flags+" --ship .", []string{"true"})...).unseen()).exits(125).warns("shipped from "+g[0].Name, "cannot enter")

	user := newUser(t, cluster.Account{})
	attached := func(j *job) *job {
		d := detaching(j.as(user))
		return d.launch().attach().as(user).succeeds()
	}
	j := golaunch(t, with(flags+" --ship . --collect out", script("cp input out"))...).write("input", "text")
	attached(j)
	j.holds("collected/"+g[1].Name+"/out", "text")
	attached(golaunch(t, with(flags+" --login-env --wdir ~", script("echo $PWD ${SECRET-none}"))...).setenv("SECRET=1")).prints(user.Home + " none")
}

func TestHostsBehindARelayThatShutsDownKeepTheirDirectories(t *testing.T) {
	t.Parallel()
	const rank = `echo $GOLAUNCH_RESTART >>out; echo $(uname -n) has $(cat out); [ $GOLAUNCH_RESTART = 1 ] || exec sleep 3600`
	g, user := borrowGroup(t), newUser(t, cluster.Account{})
	for _, collect := range []string{"", " --collect out"} {
		j := g.golaunch(t, "--fan-out 2 --min-hosts 1 --max-restarts 1 --ship ."+collect, script(rank)...).as(user).unseen().start().await(len(g), "has 0")
		terminatingDaemon(t, g[0])
		j.exits(0).await(len(g)-1, "has 0 1")
		if collect != "" {
			j.holds("collected/"+g[0].Name+"/out", "0\n")
		}
		if left := workDirs(g[0], user); len(left) > 0 || j.note() != "" { // the hosts share the home
			j.fatalf("the hosts have kept %q, and the note says %q", left, j.note())
		}
	}
}

func TestRelayThatShutsDownDeliversItsResultsWhileTheJobGoesOn(t *testing.T) {
	t.Parallel()
	g, user, gate := borrowGroup(t), newUser(t, cluster.Account{}), golaunch(t)
	j := g.golaunch(t, "--keep-going --ship . --collect out", script("echo text >out; setsid sh -c 'while mkdir d$((n+=1)); do sleep 0.01; done' >&- 2>&- & echo wrote; probe await "+gate.path("end")+"; echo done")...)
	j.as(user).unseen().start().await(len(g), "wrote")
	terminatingDaemon(t, g[0])
	j.until("the relay's results", func() bool { return len(workDirs(g[0], user)) == len(g)-1 }) // the hosts share the home
	j.holds("collected/"+g[0].Name+"/out", "text\n")
	gate.write("end", "")
	j.exits(125).await(len(g)-1, "done").omits("not collected").holds("collected/"+g[len(g)-1].Name+"/out", "text\n")
}

func TestShippedProgramsWithDifferentDirectoriesCollectFromTheTop(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	j := g.golaunch(t, "--ship . --collect a/out -n 1 -wdir a", "sh", "-c", "echo text >out", ":", "-n", "1", "true").as(user).unseen()
	check(t, os.Mkdir(j.path("a"), 0o755))
	j.exits(0).holds("collected/"+g[0].Name+"/a/out", "text\n")
}

func TestSpawnFindsShippedFilesByTheirFullPathsOnAnotherHost(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:2], newUser(t, cluster.Account{})
	g.ownCaches(t, user, "64m")
	step := spawnStep("host", g[1].Name, "HERE/child", "HERE/input", "HERE/new")
	j := g[:1].golaunch(t, "--ship .", "bash", "-c", `exec probe pmi init "${1//HERE/$PWD}" finalize`, "bash", step).as(user).unseen()
	j.write("input", "").write("child", "#!/bin/sh\n[ $0 -ef child -a $1 -ef input ] && touch $2 && exec probe pmi init finalize\n")
	check(t, os.Chmod(j.path("child"), 0o755))
	j.exits(0).spawned(true)
}

func TestHostsOfOneNameKeepTheirFoldersWhicheverEndsFirst(t *testing.T) {
	t.Parallel()
	second := newUser(t, cluster.Account{})
	key, err := os.ReadFile(second.Home + "/.ssh/id_ed25519")
	check(t, err)
	first := newUser(t, cluster.Account{Files: map[string]string{
		"key": string(key), ".ssh/config": "IdentityFile ~/.ssh/id_ed25519\nIdentityFile ~/key\n",
	}})
	gate := golaunch(t)
	const rank = `echo $RANK >log; until [ $RANK = 1 ] || [ -e $1 ]; do sleep 0.05; done`
	j := golaunch(t, with("-H node1,"+second.Name+"@node1 --ship . --collect log", append(script(rank), "sh", gate.path("open")))...).as(first).unseen().start()
	j.until("the log of rank 1", func() bool { return j.has("collected/node1-1/log") })
	gate.write("open", "")
	j.succeeds().holds("collected/node1/log", "0\n").holds("collected/node1-1/log", "1\n")
}
