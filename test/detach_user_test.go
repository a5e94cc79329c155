//go:build linux

package test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/cluster"
)

// With a cluster the suite is root and jobs are not, so the suite is another user
// whom no folder's mode keeps out.

func TestDetachedHeadAnswersNoOtherUserWhoGetsPastItsFolder(t *testing.T) {
	t.Parallel()
	needHosts(t)
	d := detaching(golaunch(t, "-v", "sleep", "3600")).launch()
	socket := "status/" + strconv.Itoa(d.listed().Job)
	d.eventually("the status socket", func() bool { return d.has(socket) })
	conn, err := net.Dial("unix", d.path(socket))
	check(t, err)
	defer conn.Close()
	fmt.Fprintln(conn, "{}")
	if answer, _ := io.ReadAll(conn); len(answer) > 0 {
		d.fatalf("root was answered %s", answer)
	}
	follower := d.attach().start().awaitReport("belongs to user 0")
	d.stop()
	follower.exits(143)
}

func TestCommandTrustsNoSocketOfAnotherUserInItsOwnFolder(t *testing.T) {
	t.Parallel()
	needHosts(t)
	bystander := watched(golaunch(t)).within(forever).start()
	id, socket := bystander.SysProcAttr.Credential, bystander.path("status/"+bystander.number())
	check(t, os.Mkdir(bystander.path("status"), 0o700))
	check(t, os.Chown(bystander.path("status"), int(id.Uid), int(id.Gid)))
	l, err := net.Listen("unix", socket)
	check(t, err)
	defer l.Close()
	check(t, os.Chmod(socket, 0o777))

	for _, flag := range []string{"--status", "--stop"} {
		golaunch(t, flag, bystander.number()).setenv("GOLAUNCH_STATUS_DIR=" + bystander.path("status")).exits(125).prints().reports("belongs to user 0")
	}
	bystander.signal(unix.SIGKILL).exits(137)
}

func TestAnotherUserReachesNoDetachedJob(t *testing.T) {
	t.Parallel()
	other := newUser(t, cluster.Account{})
	d := detaching(golaunch(t, script("echo private; "+forever)...)).launch()
	number := strconv.Itoa(d.listed().Job)
	refused := func(fact string) {
		t.Helper()
		for _, flag := range []string{"--attach", "--stop", "--status"} {
			d.command(flag, d.name).as(other).exits(125).prints().reports(fact)
			d.command(flag, number).as(other).exits(125).prints()
		}
	}
	refused("permission denied")

	// Then only the owner tells that the job is not theirs.
	job := "state/golaunch/jobs/" + d.name
	for _, name := range []string{"state", "state/golaunch", job, job + "/job.json", job + "/stdout", job + "/stderr"} {
		check(t, os.Chmod(d.path(name), 0o755))
	}
	refused("only you can open")
	if e := d.listed(); e.State != "running" {
		t.Errorf("the job is listed as %+v", e)
	}
	d.stop()
}
