package pmix

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/golaunch/golaunch/pmi"
)

func TestSpawnPrefersAProgramsSettingsToTheJobs(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdSpawn).infos(text("pmix.host", "any"), text("pmix.wdir", "sub")).list(2).
		app(2).
		app(3, text("pmix.host", "that"), text("pmix.wdir", "/abs"), text("pmix.prefix", "/bin"))).expectSilence()
	args, env := []string{"prog", "arg"}, []string{"A=b"}
	want := &pmi.Spawn{Apps: []pmi.App{
		{Args: args, Env: env, Ranks: 2, Dir: "/cwd/sub", Hosts: "any"},
		{Args: args, Env: env, Ranks: 3, Dir: "/abs", Hosts: "that", Path: "/bin"},
	}}
	if !reflect.DeepEqual(c.spawned, want) {
		t.Errorf("got %+v, want %+v", c.spawned, want)
	}
	c.started(c.jobs["a@2"], nil)
	if name := c.expect(statusOK).one().string(); name != "a@2" {
		t.Errorf("got job %q", name)
	}
}

func TestSpawnWithoutRanksIsRefused(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(spawnRequest(0)).expect(statusBadParameter)
	c.send(spawnRequest(-1)).expect(statusBadParameter)
	c.send(command(cmdSpawn).infos().list(0)).expect(statusBadParameter)
}

func TestFailedSpawnIsFatalOnlyWhereItWouldHang(t *testing.T) {
	for _, test := range []struct {
		library string
		size    int
		fatal   bool
	}{{"ompi", 2, true}, {"ompi", 1, false}, {"ompi5", 2, false}} {
		c := dial(t, "5.0.8")
		c.jobs["a@1"].Size = test.size
		c.send(spawnRequest(1, text("pmix.pers", test.library)))
		if c.spawned.Fatal != test.fatal {
			t.Errorf("%+v: got the opposite", test)
		}
		c.started(nil, errors.New("no such program"))
		c.expect(statusLaunchFailed)
	}
}

func TestSpawnKeysReachTheirPrograms(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdSpawn).infos(text("pmix.pers", "ompi"), text("pmix.bindto", "core"), text("pmix.mapby", "node"), text("pmix.bindto", "none")).
		list(2).app(1, text("pmix.hostfile", "f")).app(1))
	got := [][]string{c.spawned.Info, c.spawned.Apps[0].Info, c.spawned.Apps[1].Info}
	want := [][]string{{"pmix.mapby=node"}, {"pmix.hostfile=f", "pmix.bindto=core"}, {"pmix.bindto=none"}}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the job and its programs have %q, want %q", got, want)
	}
}
