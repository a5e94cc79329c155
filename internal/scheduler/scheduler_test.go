package scheduler

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/hostlist"
)

type variables map[string]string

func (v variables) get(name string) string { return v[name] }

// summary returns hosts as "ash:4 elm:2".
func summary(hosts []hostlist.Host) string {
	var words []string
	for _, h := range hosts {
		words = append(words, fmt.Sprintf("%s:%d", h.Name, h.Slots))
	}
	return strings.Join(words, " ")
}

// hostsOf reads an allocation whose file, if it has one, is called "nodes".
func hostsOf(t *testing.T, v variables, file string) (string, error) {
	t.Helper()
	if err := os.WriteFile("nodes", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	hosts, err := Hosts(v.get)
	return summary(hosts), err
}

func TestAllocationsAreRead(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, c := range map[string]struct {
		env        variables
		file, want string
	}{
		"no allocation":              {variables{"SLURM_JOB_ID": "7", "SLURM_TASKS_PER_NODE": "4"}, "", ""},
		"PBS counts repeats":         {variables{"PBS_NODEFILE": "nodes"}, "elm\nash\nelm\n", "elm:2 ash:1"},
		"PBS with BOM and CRLF":      {variables{"PBS_NODEFILE": "nodes"}, "\uFEFFw.1.example\r\nw.2.example", "w.1.example:1 w.2.example:1"},
		"LSF's pairs":                {variables{"LSB_MCPU_HOSTS": "ash 4 elm 2 "}, "", "ash:4 elm:2"},
		"LSF's list":                 {variables{"LSB_HOSTS": "ash ash elm"}, "", "ash:2 elm:1"},
		"LSF's file":                 {variables{"LSB_DJOB_HOSTFILE": "nodes"}, "ash\nash\nelm\n", "ash:2 elm:1"},
		"LSF's pairs come first":     {variables{"LSB_MCPU_HOSTS": "oak 3", "LSB_HOSTS": "ash", "LSB_DJOB_HOSTFILE": "nodes"}, "elm", "oak:3"},
		"Grid Engine":                {variables{"PE_HOSTFILE": "nodes"}, "ash 4 all.q@ash UNDEFINED\n", "ash:4"},
		"Grid Engine adds up queues": {variables{"PE_HOSTFILE": "nodes"}, "ash 4 a.q@ash <NULL>\nelm 1 a.q@elm 0,1:0,2\nash 2 b.q@ash UNDEFINED", "ash:6 elm:1"},
		"Slurm keeps padding":        {variables{"SLURM_JOB_NODELIST": "g[08-10,12],head"}, "", "g08:1 g09:1 g10:1 g12:1 head:1"},
		"Slurm's older name":         {variables{"SLURM_NODELIST": "g[9-11]-ib"}, "", "g9-ib:1 g10-ib:1 g11-ib:1"},
		"Slurm with several groups":  {variables{"SLURM_JOB_NODELIST": "r[1-2]n[1-2]", "SLURM_NODELIST": "ash"}, "", "r1n1:1 r1n2:1 r2n1:1 r2n2:1"},
		"Slurm's tasks":              {variables{"SLURM_JOB_NODELIST": "g[1-3]", "SLURM_TASKS_PER_NODE": "4(x2),1"}, "", "g1:4 g2:4 g3:1"},
		"Slurm's node with no task":  {variables{"SLURM_JOB_NODELIST": "g[1-2]", "SLURM_TASKS_PER_NODE": "2,0"}, "", "g1:2"},
		"Slurm imitating PBS":        {variables{"SLURM_JOB_NODELIST": "g1", "PBS_NODEFILE": "absent"}, "", "g1:1"},
		"Slurm inside a small step": {variables{
			"SLURM_JOB_NODELIST": "g[1-2]", "SLURM_JOB_CPUS_PER_NODE": "8(x2)", "SLURM_STEP_NODELIST": "g1", "SLURM_TASKS_PER_NODE": "1",
		}, "", "g1:8 g2:8"},
	} {
		if got, err := hostsOf(t, c.env, c.file); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestErrorsNameTheVariableAndTheLine(t *testing.T) {
	t.Chdir(t.TempDir())
	tasks := func(value string) variables {
		return variables{"SLURM_JOB_NODELIST": "g[1-3]", "SLURM_TASKS_PER_NODE": value}
	}
	for _, c := range []struct {
		env        variables
		file, want string
	}{
		{variables{"PBS_NODEFILE": "absent"}, "", `PBS_NODEFILE="absent": no such file`},
		{variables{"PBS_NODEFILE": "nodes"}, "\n", `PBS_NODEFILE="nodes": it names no host`},
		{variables{"PBS_NODEFILE": "nodes"}, "ash\n-oProxyCommand=x\n", `PBS_NODEFILE="nodes": line 2: `},
		{variables{"LSB_DJOB_HOSTFILE": "nodes"}, "ash\n\nelm 4\n", `LSB_DJOB_HOSTFILE="nodes": line 3: "4" follows`},
		{variables{"LSB_MCPU_HOSTS": "ash 4 elm"}, "", `LSB_MCPU_HOSTS="ash 4 elm": it has an odd number`},
		{variables{"LSB_MCPU_HOSTS": "ash -4"}, "", `LSB_MCPU_HOSTS="ash -4": the slots of host "ash"`},
		{variables{"LSB_HOSTS": "ash;elm"}, "", `LSB_HOSTS="ash;elm": host name`},
		{variables{"PE_HOSTFILE": "nodes"}, "ash 1\nelm\n", `PE_HOSTFILE="nodes": line 2: host "elm" has no number`},
		{variables{"SLURM_NODELIST": "g[1-"}, "", `SLURM_NODELIST="g[1-": `},
		{variables{"SLURM_JOB_NODELIST": "g[1-99999999]"}, "", `SLURM_JOB_NODELIST="g[1-99999999]": `},
		{tasks("4(x2)"), "", `SLURM_TASKS_PER_NODE="4(x2)": it describes 2 nodes, but SLURM_JOB_NODELIST names 3`},
		{tasks("4(x3"), "", `SLURM_TASKS_PER_NODE="4(x3": `},
		{tasks("4,,1"), "", `SLURM_TASKS_PER_NODE="4,,1": `},
		{tasks("1(x9999999999)"), "", "too large"},
	} {
		if got, err := hostsOf(t, c.env, c.file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %q, %v; want an error with %q", c.env, got, err, c.want)
		}
	}
}

func TestEverySchedulersSpellingGivesTheSameHosts(t *testing.T) {
	t.Chdir(t.TempDir())
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var hosts []hostlist.Host
		var each, pairs, queues, tasks []string
		first := random.IntN(120)
		for range 1 + random.IntN(6) {
			slots, nodes := 1+random.IntN(5), 1+random.IntN(3)
			tasks = append(tasks, fmt.Sprint(slots))
			if nodes > 1 {
				tasks[len(tasks)-1] += fmt.Sprintf("(x%d)", nodes)
			}
			for range nodes {
				name := fmt.Sprintf("g%03d", first+len(hosts))
				hosts = append(hosts, hostlist.Host{Name: name, Slots: slots})
				each = append(each, slices.Repeat([]string{name}, slots)...)
				pairs = append(pairs, name, fmt.Sprint(slots))
				queues = append(queues, fmt.Sprintf("%s %d all.q@%[1]s UNDEFINED", name, slots))
			}
		}
		list := fmt.Sprintf("g[%03d-%03d]", first, first+len(hosts)-1)
		for _, c := range []struct {
			env   variables
			lines []string
		}{
			{variables{"SLURM_JOB_NODELIST": list, "SLURM_TASKS_PER_NODE": strings.Join(tasks, ",")}, nil},
			{variables{"PBS_NODEFILE": "nodes"}, each},
			{variables{"LSB_HOSTS": strings.Join(each, " ")}, nil},
			{variables{"LSB_MCPU_HOSTS": strings.Join(pairs, " ")}, nil},
			{variables{"PE_HOSTFILE": "nodes"}, queues},
		} {
			if got, err := hostsOf(t, c.env, strings.Join(c.lines, "\n")); got != summary(hosts) || err != nil {
				t.Fatalf("%v with %q: got %q, %v; want %q", c.env, c.lines, got, err, summary(hosts))
			}
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("g[08-10],head", "4(x3),1")
	f.Add("ash 4 elm 2", "1(x2")
	f.Add("ash 4 all.q@ash UNDEFINED\r\nelm 0", "")
	f.Add("  Nodes=g[1-2] CPU_IDs=0 GRES=gpu:a100:2(IDX:0,3)", "0")
	f.Fuzz(func(t *testing.T, text, tasks string) {
		check := func(hosts []hostlist.Host, err error) {
			if (err == nil) == (len(hosts) == 0) {
				t.Fatalf("got %d hosts and the error %v", len(hosts), err)
			}
			for _, h := range hosts {
				if hostlist.CheckName(h.Name) != nil || h.Slots < 1 {
					t.Fatalf("got the host %+v", h)
				}
			}
		}
		if text != "" {
			check(Hosts(variables{"SLURM_JOB_NODELIST": text, "SLURM_TASKS_PER_NODE": tasks}.get))
		}
		check(read("LIST", text, pairs))
		check(read("LIST", text, slotWords))
		for _, line := range []func(*hostlist.List, []string) error{slotLine, queueLine} {
			check(read("FILE", text, func(l *hostlist.List, text string) error { return readLines(l, strings.NewReader(text), line) }))
		}
		if gpus, err := parseGPUs("7", "JobId=7\n"+text); (err == nil) == (gpus == nil) {
			t.Fatalf("got the GPUs %v and the error %v", gpus, err)
		}
	})
}

func TestTasksOfAGridEngineArrayAreJobsOfTheirOwn(t *testing.T) {
	var jobs []string
	for _, task := range []string{"1", "2"} {
		env := map[string]string{"SGE_JOB_SPOOL_DIR": "/spool", "JOB_ID": "7", "SGE_TASK_ID": task}
		job, _ := Identify(func(name string) string { return env[name] })
		jobs = append(jobs, job)
	}
	if jobs[0] == jobs[1] {
		t.Errorf("both tasks are the job %q", jobs[0])
	}
}
