package proc

import (
	"fmt"
	"testing"
	"testing/fstest"
)

func TestOOMCounterClaimsEachNewKillOnce(t *testing.T) {
	const (
		v1 = "oom_kill_disable 0\nunder_oom 0\noom_kill %d\n"
		v2 = "low 0\nhigh 0\nmax 31\noom 9\noom_kill %d\noom_group_kill 0\n"
	)
	for name, test := range map[string]struct{ groups, file, format string }{
		"version 2":                    {"0::/jobs/7\n", "jobs/7/memory.events", v2},
		"version 2, controller above":  {"0::/jobs/7/step\n", "jobs/memory.events", v2},
		"version 2 in a container":     {"0::/\n", "memory.events", v2},
		"version 2, colon in the name": {"0::/a:b\n", "a:b/memory.events", v2},
		"version 1":                    {"5:cpu,cpuacct:/other\n4:memory:/jobs/7\n", "memory/jobs/7/memory.oom_control", v1},
		"version 1 in a container":     {"4:memory:/docker/f00d\n", "memory/memory.oom_control", v1},
		"both versions":                {"0::/jobs/7\n4:memory:/jobs/7\n", "memory/jobs/7/memory.oom_control", v1},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.groups)}}
			count := func(kills int) {
				root["sys/fs/cgroup/"+test.file] = &fstest.MapFile{Data: fmt.Appendf(nil, test.format, kills)}
			}
			count(3)
			c := NewOOMCounter(root)
			if c.Claim() {
				t.Error("claimed a kill from before the job")
			}
			count(5)
			if got := [...]bool{c.Claim(), c.Claim(), c.Claim()}; got != [...]bool{true, true, false} {
				t.Errorf("three claims after two kills gave %v", got)
			}
		})
	}
}

func TestOOMCounterClaimsNothingWithoutACount(t *testing.T) {
	for name, root := range map[string]fstest.MapFS{
		"no /proc":   {},
		"no mount":   {"proc/self/cgroup": {Data: []byte("0::/jobs\n")}},
		"bad lines":  {"proc/self/cgroup": {Data: []byte("\n0\n0:\n0::../..\n")}},
		"old kernel": {"proc/self/cgroup": {Data: []byte("4:memory:/\n")}, "sys/fs/cgroup/memory/memory.oom_control": {Data: []byte("oom_kill_disable 1\n")}},
	} {
		if NewOOMCounter(root).Claim() {
			t.Errorf("%s: claimed a kill", name)
		}
	}
}
