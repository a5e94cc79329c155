package proc

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/golaunch/golaunch/internal/proto"
)

// fakeProc makes a /proc from lines of pid, parent, group, name, ticks of CPU
// and the state of each thread.
func fakeProc(lines ...string) fstest.MapFS {
	proc := make(fstest.MapFS)
	for _, line := range lines {
		f := strings.Fields(line)
		for i, state := range f[5] {
			stat := &fstest.MapFile{Data: fmt.Appendf(nil, "%s (%s) %c %s %s 0 0 0 0 0 0 0 0 %s 0 0 0 20 0 %d 0 99\n", f[0], f[3], state, f[1], f[2], f[4], len(f[5]))}
			thread := fmt.Sprintf("%s/task/%[1]s%s", f[0], strings.Repeat("0", i))
			proc[thread+"/stat"], proc[thread+"/wchan"] = stat, &fstest.MapFile{Data: fmt.Appendf(nil, "wait_%c.isra.0", state)}
			if i == 0 {
				proc[f[0]+"/stat"] = stat
			}
		}
	}
	return proc
}

func TestARankIsJudgedByItsMostTellingProcess(t *testing.T) {
	const script, stranger = "10 1 10 sh 0 S", "30 1 30 other 0 T"
	for _, test := range []struct {
		name, before, after string
		want                proto.RankSample
	}{
		{"in a script", "11 10 10 a)b 0 S", "11 10 10 a)b 0 S", proto.RankSample{Activity: proto.Sleeping, Command: "a)b", KernelWait: "wait_S"}},
		{"stopped", "11 10 11 a 0 T", "11 10 11 a 0 T", proto.RankSample{Activity: proto.Stopped, Command: "a"}},
		{"stopped without its first thread", "11 10 11 a 0 ZT", "11 10 11 a 0 ZT", proto.RankSample{Activity: proto.Stopped, Command: "a"}},
		{"orphaned", "11 1 10 a 0 T", "11 1 10 a 0 T", proto.RankSample{Activity: proto.Stopped, Command: "a"}},
		{"starved", "11 10 10 a 5 R", "11 10 10 a 5 R", proto.RankSample{Activity: proto.Running, Command: "a"}},
		{"busy between naps", "11 10 10 a 5 S", "11 10 10 a 55 S", proto.RankSample{Activity: proto.Running, Command: "a", CPU: 50}},
		{"one thread blocked", "11 10 10 a 0 SD", "11 10 10 a 0 SD", proto.RankSample{Activity: proto.Blocked, Command: "a", KernelWait: "wait_D"}},
		{"briefly blocked", "11 10 10 a 0 SS", "11 10 10 a 0 SD", proto.RankSample{Activity: proto.Sleeping, Command: "a", KernelWait: "wait_S"}},
	} {
		before, after := fakeProc(script, stranger, test.before), fakeProc(script, stranger, test.after)
		got, _ := sample(after, readFamilies(before, 1, []int{10})[10], readFamilies(after, 1, []int{10})[10], time.Second)
		test.want.Pid = 11
		if got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func TestAHelperIsNotTakenForTheProgram(t *testing.T) {
	// A process is its parent, its wait or "stopped", and its arguments. Ids count from 10.
	const script, tracker = "1 do_wait sh", "python -c from multiprocessing.resource_tracker import main"
	for name, test := range map[string]struct {
		processes []string
		want      int
	}{
		"a child":                  {[]string{"1 do_poll driver", "10 futex_wait solver"}, 11},
		"a filter":                 {[]string{script, "10 pipe_read grep", "10 do_poll solver"}, 12},
		"a filter as its child":    {[]string{"1 do_poll solver", "10 anon_pipe_read sed"}, 10},
		"input in a script":        {[]string{script, "10 pipe_read tee", "10 pipe_read solver"}, 12},
		"input in a driver":        {[]string{"1 do_poll driver", "10 pipe_read solver"}, 11},
		"a filter with its tee":    {[]string{script, "10 pipe_read perl", "10 do_poll solver", "11 pipe_read tee"}, 12},
		"only a filter":            {[]string{script, "10 pipe_read cat"}, 11},
		"a tracker in a script":    {[]string{script, "10 do_poll python", "11 pipe_read " + tracker}, 11},
		"input beside a tracker":   {[]string{"1 pipe_read python", "10 pipe_read " + tracker}, 10},
		"waits that are not known": {[]string{"1 0 sh", "10 0 tee", "10 0 solver"}, 12},
		"a tracker's wait unknown": {[]string{"1 0 python", "10 0 " + tracker}, 10},
		"an older kernel":          {[]string{script, "10 pipe_wait sed", "10 do_poll python", "12 pipe_wait " + tracker}, 12},
		"a queue in a script":      {[]string{script, "10 pipe_read grep", "10 pipe_read python", "12 pipe_read " + tracker}, 12},
		"a script takes output":    {[]string{"1 pipe_read sh", "10 pipe_read solver"}, 11},
		"all are stopped":          {[]string{"1 stopped sh", "10 stopped grep", "10 stopped python", "12 stopped " + tracker}, 12},
	} {
		proc := make(fstest.MapFS)
		for i, line := range test.processes {
			f, pid := strings.Fields(line), 10+i
			state := "S"
			if f[1] == "stopped" {
				state = "T"
			}
			maps.Copy(proc, fakeProc(fmt.Sprintf("%d %s 10 %s 0 %s", pid, f[0], f[2], state)))
			proc[fmt.Sprintf("%d/task/%[1]d/wchan", pid)].Data = []byte(f[1])
			proc[fmt.Sprint(pid, "/cmdline")] = &fstest.MapFile{Data: []byte(strings.Join(f[2:], "\x00"))}
		}
		family := readFamilies(proc, 1, []int{10})[10]
		if got, _ := sample(proc, family, family, time.Second); got.Pid != test.want {
			t.Errorf("%s: got %+v, want the process %d", name, got, test.want)
		}
	}
}

func TestARunnerWithThreadsDoesNotHideItsProgram(t *testing.T) {
	for name, want := range map[string]int{"uv": 11, "starter": 11, "gdb": 11, "python": 10} {
		proc := fakeProc("10 1 10 "+name+" 0 SS", "11 10 10 python 0 SS")
		family := readFamilies(proc, 1, []int{10})[10]
		if got, _ := sample(proc, family, family, time.Second); got.Pid != want {
			t.Errorf("under %s, got %+v, want the process %d", name, got, want)
		}
	}
}

// noArguments is a /proc in which no process's arguments may be read.
type noArguments struct {
	fs.FS
	t *testing.T
}

func (proc noArguments) Open(name string) (fs.File, error) {
	if strings.HasSuffix(name, "/cmdline") {
		proc.t.Errorf("reading %s would wait for as long as that process does", name)
	}
	return proc.FS.Open(name)
}

func TestTheMemoryOfABlockedProcessIsLeftAlone(t *testing.T) {
	for _, threads := range []string{"D", "SD"} {
		proc := fakeProc("10 1 10 a 0 " + threads)
		family := readFamilies(proc, 1, []int{10})[10]
		if got, _ := sample(noArguments{proc, t}, family, family, time.Second); got.Activity != proto.Blocked {
			t.Errorf("with the threads %s, got %+v", threads, got)
		}
	}
}

func TestALongNameIsCutAndItsPlaceIsKept(t *testing.T) {
	name := "exchange<" + strings.Repeat("std::allocator<char>, ", 20) + "int>"
	got := gdbFrames(gdbMark + "\n#0  " + name + " (m=...) at /src/halo.cpp:6\n#1  " + name + " ()\n")
	if len(got) != 2 || !strings.HasPrefix(got[0], "exchange<") || !strings.HasSuffix(got[0], "... at halo.cpp:6") || max(len(got[0]), len(got[1])) >= len(name) {
		t.Errorf("got %q", got)
	}
}

func TestAProgramsOwnFunctionIsNotTakenForACallToMPI(t *testing.T) {
	got := gdbFrames(gdbMark + "\n#0  poll ()\n#1  PMPI_Recv ()\n#2  MPI_exchange () at halo.c:5\n")
	if want := []string{"PMPI_Recv", "MPI_exchange at halo.c:5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStacksKeepOnlyWhatRanksShare(t *testing.T) {
	gdb := "#0  attached () at a.c:1\n" + gdbMark + `
#0  progress (vci=...) at src/ch4.c:10
#1  PMPI_Barrier () from /opt/lib/libmpi.so.40
#2  ?? ()
#3  ?? ()
#4  Ring::operator() (this=...) at /src/ring.cpp:12
[Inferior 1 (process 7) detached]`
	if got, want := gdbFrames(gdb), []string{"PMPI_Barrier from libmpi.so.40", "??", "Ring::operator() at ring.cpp:12"}; !slices.Equal(got, want) {
		t.Errorf("gdb: got %q, want %q", got, want)
	}
	spy := `Process 7: python fit.py --token secret
Python v3.11.2 (/usr/bin/python3.11)

Thread 8 (idle): "loader"
    wait (threading.py:320)
Thread 7 (idle): "MainThread"
    step (fit.py:2)
    <module> (fit.py:3)
`
	if got, want := pySpyFrames(spy), []string{"step (fit.py:2)", "<module> (fit.py:3)"}; !slices.Equal(got, want) {
		t.Errorf("py-spy: got %q, want %q", got, want)
	}
}
