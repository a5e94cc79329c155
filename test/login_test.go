//go:build linux

package test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/tools"
)

// launchOnTwoHosts checks that the user can run a job, and that nothing of the
// login gets into its output.
func launchOnTwoHosts(t *testing.T, user *cluster.User) {
	t.Helper()
	golaunch(t, "-H", "node1,node2", "hostname").as(user).succeeds().prints("node1", "node2")
}

func TestAnyLoginShellWillDo(t *testing.T) {
	t.Parallel()
	const noise = "echo Welcome; printf 'no newline'; sh -c 'echo warning >&2'\n"
	for shell, startup := range map[string]string{
		"bash": ".bashrc",
		"dash": ".ssh/rc", // dash reads nothing, so sshd makes the noise
		"zsh":  ".zshenv",
		"tcsh": ".tcshrc",
		"fish": ".config/fish/config.fish",
	} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			user := newUser(t, cluster.Account{Shell: testenv.Program(t, shell), Files: map[string]string{startup: noise}})
			launchOnTwoHosts(t, user) // uploads
			launchOnTwoHosts(t, user) // finds the cache

			// The ssh program gets the line quoted once more, and the shell also reads a ProxyCommand.
			check(t, user.WriteFile(".ssh/config", quickKex+"RevokedHostKeys /dev/null\nHost node2\nProxyJump node3,node4\n"))
			check(t, user.WriteFile(startup, ""))
			golaunch(t, "-H", "node2", "hostname").as(user).setenv("SHELL=" + testenv.Program(t, shell)).succeeds().prints("node2")
		})
	}
}

func TestHomeNeedNotHoldTheDaemon(t *testing.T) {
	t.Parallel()
	for name, account := range map[string]cluster.Account{"read-only": {ReadOnly: true}, "noexec": {NoExec: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := newUser(t, account)
			launchOnTwoHosts(t, user)
			launchOnTwoHosts(t, user)
		})
	}
}

func TestSimultaneousFirstLaunchesShareAHome(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	var jobs []*job
	for range 3 {
		jobs = append(jobs, golaunch(t, "-H", "node1,node2,node3,node4", "hostname").as(user).start())
	}
	for _, j := range jobs {
		j.succeeds().prints("node1", "node2", "node3", "node4")
	}
	cachedDaemon(t, user)
}

func TestCachedDaemonIsReusedUnlessTruncated(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	launchOnTwoHosts(t, user)
	path, first := cachedDaemon(t, user)

	launchOnTwoHosts(t, user)
	if _, second := cachedDaemon(t, user); !os.SameFile(first, second) {
		t.Error("the second launch uploaded the daemon again")
	}

	// A new file takes its place, as a keeper may still be leaving the old one.
	whole, err := os.ReadFile(path)
	check(t, err)
	check(t, os.Remove(path))
	check(t, os.WriteFile(path, whole[:len(whole)/2], first.Mode()))
	check(t, os.Chown(path, user.ID, user.ID))
	launchOnTwoHosts(t, user)
	if _, repaired := cachedDaemon(t, user); repaired.Size() != first.Size() {
		t.Errorf("the cached daemon has %d bytes, want %d", repaired.Size(), first.Size())
	}
}

// cachedDaemon returns the one large file in the user's home.
func cachedDaemon(t *testing.T, user *cluster.User) (string, fs.FileInfo) {
	t.Helper()
	var paths []string
	var found fs.FileInfo
	check(t, filepath.Walk(user.Home, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Size() > 1<<20 {
			paths, found = append(paths, path), info
		}
		return err
	}))
	if len(paths) != 1 {
		t.Fatalf("the home holds %q, want one daemon", paths)
	}
	return paths[0], found
}

func TestNamedDaemonIsTheOneShipped(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	binary, err := os.ReadFile(built(t).release)
	check(t, err)
	marked := string(binary) + "a tail that the loader ignores"
	daemon := filepath.Join(headDir, "marked-"+user.Name)
	check(t, os.WriteFile(daemon, []byte(marked), 0o755))

	golaunch(t, "--daemon", daemon, "-H", "node1", "hostname").as(user).succeeds().prints("node1")
	if _, info := cachedDaemon(t, user); info.Size() != int64(len(marked)) {
		t.Errorf("the host got %d bytes, want the named daemon's %d", info.Size(), len(marked))
	}
}

func TestEachHostCostsOneLogin(t *testing.T) {
	t.Parallel()
	user, host := newUser(t, cluster.Account{}), newHost(t)
	golaunch(t, "-H", host.Name+":4", "true").as(user).succeeds()
	if n := strings.Count(host.SSHLog(), "Accepted publickey"); n != 1 {
		t.Errorf("a first launch took %d logins:\n%s", n, host.SSHLog())
	}
}

func TestConfigNamesHostUserAndKey(t *testing.T) {
	t.Parallel()
	other := newUser(t, cluster.Account{})
	key, err := os.ReadFile(other.Home + "/.ssh/id_ed25519")
	check(t, err)
	user := newUser(t, cluster.Account{Files: map[string]string{
		"keys/other":  string(key),
		".ssh/config": fmt.Sprintf("Host gpu\n HostName node3\n User %s\n IdentityFile ~/keys/other\n", other.Name),
	}})
	golaunch(t, with("-H gpu,node4", script("echo $(id -un)@$(hostname)"))...).as(user).
		succeeds().prints(other.Name+"@node3", user.Name+"@node4")
}

func TestHostsAreReachedThroughAJumpHost(t *testing.T) {
	t.Parallel()
	jump := newHost(t)
	user := newUser(t, cluster.Account{Files: map[string]string{".ssh/config": "Host node1 node2\n ProxyJump " + jump.Name + "\n"}})
	golaunch(t, with("-H node1,node2", script(`echo "$(hostname) from ${SSH_CONNECTION%% *}"`))...).as(user).
		succeeds().prints("node1 from "+jump.Address, "node2 from "+jump.Address)
}

func TestAgentHoldsTheOnlyKey(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	golaunch(t, "-H", "node1,node2", "hostname").as(user).
		within(`eval "$(ssh-agent)" >/dev/null; trap 'kill $SSH_AGENT_PID' EXIT; ssh-add -q && rm ~/.ssh/id_ed25519 && "$@"`).
		succeeds().prints("node1", "node2")
}

// damageCache changes a host's cached daemon as a disk would, once a launch has made it trusted.
func damageCache(t *testing.T, g hostGroup, user *cluster.User, damage func([]byte) []byte) (path string) {
	t.Helper()
	j := g.golaunch(t, "", "true").as(user).succeeds()
	path, _ = cachedDaemon(t, user)
	j.eventually("the copy's stamp", func() bool { return isTrusted(path) })
	data, err := os.ReadFile(path)
	check(t, errors.Join(err, os.Remove(path))) // a keeper may still be leaving it
	check(t, os.WriteFile(path, damage(data), 0o700))
	check(t, errors.Join(os.Chown(path, user.ID, user.ID), os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour))))
	return path
}

func isTrusted(cached string) bool {
	info, err := os.Stat(filepath.Join(filepath.Dir(cached), "ok-"+filepath.Base(cached)))
	return err == nil && info.Size() > 0
}

func TestCachedDaemonThatCannotStartIsReplacedThoughItLooksUntouched(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	path := damageCache(t, g, user, func(data []byte) []byte { return data[:1<<20] })
	g.golaunch(t, "-v", "echo", "ran").as(user).exits(0).prints("ran").reports("will check", "uploading")
	g.golaunch(t, "-v", "true").as(user).exits(0).omits("will check").omits("uploading")

	for _, end := range []string{"kill -ABRT $PPID", "kill -KILL $(cut -d' ' -f4 /proc/$PPID/stat)"} {
		if g.golaunch(t, "", script(end+"; "+forever)...).as(user).exits(125); isTrusted(path) {
			t.Errorf("the copy would be trusted after %s", end)
		}
	}
}

func TestCachedDaemonThatRunsThoughItIsDamagedIsReplaced(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	path := damageCache(t, g, user, func(data []byte) []byte { return append(data, "a tail that the loader ignores"...) })
	g.golaunch(t, "", "sh", "-c", `while [ -e "$0" ]; do sleep 0.1; done`, path).as(user).succeeds()
	g.golaunch(t, "-v", "true").as(user).exits(0).reports("uploading")
}

func TestLossOfADaemonNamesTheDamageThatItsCopyHadFound(t *testing.T) {
	t.Parallel()
	g, user := borrowGroup(t)[:1], newUser(t, cluster.Account{})
	path := damageCache(t, g, user, func(data []byte) []byte { return append(data, "a tail that the loader ignores"...) })
	g.golaunch(t, "", "sh", "-c", `while [ -e "$0" ]; do sleep 0.1; done; sleep 1; kill -KILL $PPID; `+forever, path).as(user).
		exits(125).reports(path, "is damaged")
}

func TestBinaryThatMayOnlyBeRunIsNamedWhenAHostNeedsIt(t *testing.T) {
	t.Parallel()
	needHosts(t)
	j := golaunch(t, "-H", "node1", "true")
	check(t, tools.Run(exec.Command("install", "-m", "111", built(t).release, j.path("golaunch"))))
	j.instead(j.path("golaunch")).exits(125).reports(j.Path, "may be run but not read", "chmod a+r")
}
