//go:build linux

package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
	"github.com/golaunch/golaunch/test/internal/cluster"
)

// withOwnPids starts a command as the first process of a namespace, as any user may.
const withOwnPids = "unshare --map-current-user --pid --fork --kill-child --mount-proc "

func TestProcessesThatProcHidesAreEndedAndNotTakenForGone(t *testing.T) {
	t.Parallel()
	user := newUser(t, cluster.Account{})
	hiding := func(args ...string) *job {
		j := golaunch(t, args...).as(user).within(fmt.Sprintf(`install -m 711 /bin/sleep nap
			exec unshare --pid --fork --kill-child --mount-proc sh -c 'mount -o remount,hidepid=2 /proc || exit
				setpriv --reuid %d --regid %[1]d --clear-groups "$@"; status=$?; grep -h "(nap)" /proc/*/stat 2>/dev/null; exit $status' sh "$@"`, user.ID))
		j.SysProcAttr.Credential = nil
		return j
	}
	hiding(script("./nap 3600 >/dev/null 2>&1 & while [ -e /proc/$! ]; do sleep 0.01; done")...).succeeds().prints()
	startWithLimit(t, time.Second, func(limit time.Duration) (*job, bool) {
		j := hiding("--timeout", limit.String(), "./nap", "3600").exits(124)
		return j, strings.Contains(j.stderr.String(), "rank 0 was stopped")
	}).reports("hidepid").prints()
}

func TestProcOfAnotherNamespaceIsNamedWhenProcessesAreLeft(t *testing.T) {
	t.Parallel()
	needHosts(t)
	// In the outer namespace, the numbers that golaunch's processes get are those of parents.
	const withOuterProc = "exec " + withOwnPids + `sh -c 'for i in $(seq 20); do (sleep 3600; :) >/dev/null 2>&1 & done
		unshare --map-current-user --pid --fork --kill-child "$@"' sh "$@"`
	golaunch(t, script("setsid sleep 3600 >/dev/null 2>&1 & sleep 1; exit 3")...).within(withOuterProc).exits(3).reports("mount its own /proc").omits("survived")
}

func TestFirstProcessOfAContainerIsNotSuspended(t *testing.T) {
	t.Parallel()
	needHosts(t)
	golaunch(t, script("kill -TSTP 1; sleep 0.2; echo went on")...).within("exec " + withOwnPids + `"$@"`).succeeds().prints("went on")
}

func TestDetachedJobIsNotCalledKilledFromAContainer(t *testing.T) {
	t.Parallel()
	needHosts(t)
	d := detaching(golaunch(t, script(forever)...)).launch()
	d.command("--stop", d.name).within("exec "+withOwnPids+`"$@"`).exits(125).reports("is running", "container")
	if state := d.listed().State; state != "running" {
		d.fatalf("the job is listed as %s", state)
	}
	d.stop()
}

func TestCrashInAUsersContainerHasItsStack(t *testing.T) {
	t.Parallel()
	needHosts(t)
	testenv.Program(t, "gdb")
	const contain = `mkdir box; exec unshare --map-root-user --mount sh -c 'mount -t tmpfs none box && cp "$0" box/app && exec box/app first' "$0"`
	golaunch(t, "--stacks", "-np", "1", "sh", "-c", contain, crasher(t)).exits(139).reports("crasher.cpp:9")
}
