//go:build linux

package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
)

// row checks that the line of a host in the table has each of the cells.
func (j *job) row(host string, cells ...string) *job {
	j.t.Helper()
	var found string
	for _, line := range j.stdout.lines() {
		if strings.HasPrefix(line, host+" ") {
			found = strings.Join(strings.Fields(line), " ") + " "
		}
	}
	for _, cell := range cells {
		if !strings.Contains(found, " "+cell+" ") {
			j.fatalf("the row of %s lacks %q", host, cell)
		}
	}
	return j
}

func TestCheckRunsNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		p.golaunch(t, 2, "--check").succeeds().mentions("HOST USABLE LOGIN ARCH CPUS GPUS MEMORY FILES MEMLOCK STACK CLOCK", " yes ")
		if p.golaunch(t, 2, "--check", "touch", "ran").succeeds().mentions("PROGRAM").has("ran") {
			t.Error("the program was run")
		}
	})
}

func TestCheckMarksAProgramThatDiffersOrIsMissing(t *testing.T) {
	t.Parallel()
	hosts := needHosts(t)
	odd, lacking := newHost(t), newHost(t)
	const path, usual, other = "/tmp/checked-program", "#!/bin/sh\n", "#!/bin/bash\n"
	for file, text := range map[string]string{hosts[6].Path(path): usual, hosts[7].Path(path): usual, odd.Path(path): other} {
		check(t, os.WriteFile(file, []byte(text), 0o755))
		t.Cleanup(func() { os.Remove(file) })
	}
	digest := func(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }
	list := odd.Name + ",node7,node8"
	golaunch(t, "--check", "--fan-out", "2", "-H", list, path).succeeds().
		row(odd.Name, "yes", digest(other)+"*").row("node7", digest(usual)).row("node8", digest(usual)).mentions("* differs")
	j := golaunch(t, "--check", "-H", list, "--max-restarts", "1", "--spare-hosts", lacking.Name, path).exits(127).
		row(lacking.Name, "NO", "missing*").row("node7", "yes").reports("host " + lacking.Name + ": program " + path + " not found")
	t.Log("\n" + j.stdout.String() + j.stderr.String())
}

func TestCheckListsEveryHostWhenSomeFail(t *testing.T) {
	t.Parallel()
	down := newHost(t)
	check(t, down.StopSSH())
	// It would have been the relay of node1 and node2.
	j := golaunch(t, "--check", "--fan-out", "2", "-np", "1", "-H", down.Name+",node[1-5]").exits(125).reports("host " + down.Name)
	j.row(down.Name, "NO", "failed")
	for n := 1; n <= 5; n++ {
		j.row(fmt.Sprint("node", n), "yes")
	}
	golaunch(t, "--check", "-H", "node1,"+down.Name, "./absent").exits(125).row("node1", "missing")
}

func TestCheckRefusesWhatALaunchWould(t *testing.T) {
	t.Parallel()
	golaunch(t, "--check", "./text").write("text", "").exits(126).mentions(" NO ", "not executable")
	golaunch(t, "--check", "-wdir", "/absent").exits(125).mentions(" NO ").reports("working directory")
	golaunch(t, "--check", "--gpus-per-rank", "1000", "true").exits(125).mentions(" NO ").reports("GPU")
}

func TestCheckBindsRanksThatHostsCount(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		flags := "--check --map-by ppr:1:hwthread"
		if p.remote {
			flags += " -H node1,node2"
		}
		golaunch(t, with(flags, nil)...).succeeds()
		golaunch(t, with(flags+" --gpus-per-rank 99", nil)...).exits(125).mentions(" NO ").reports("GPU")
		golaunch(t, with(flags+" -n 99999", nil)...).exits(125).reports("99999")
	})
}

func TestCheckTriesASpareInAHostsPlace(t *testing.T) {
	t.Parallel()
	a, b := twoCPUs(t)
	large, small, spare := confinedHost(t, a, b), confinedHost(t, a), confinedHost(t, a, b)
	golaunch(t, "--check", "--bind-to", "hwthread", "--max-restarts", "1", "-H", large.Name+":2", "--spare-hosts", small.Name+","+spare.Name).
		exits(125).row(large.Name, "yes").row(small.Name, "NO").row(spare.Name, "yes")
}

func TestCheckFindsThatAScriptsInterpreterIsMissing(t *testing.T) {
	t.Parallel()
	for line, code := range map[string]int{"#! /bin/sh -e\n": 0, "#!/bin/sh\r\n": 127, "#!/absent/python\n": 127} {
		for _, flags := range []string{"--check", ""} {
			j := golaunch(t, with(flags, []string{"./script"})...).write("script", line)
			check(t, os.Chmod(j.path("script"), 0o755))
			j.exits(code)
		}
	}
}

func TestCheckFindsScriptsThatCannotRun(t *testing.T) {
	t.Parallel()
	for text, problem := range map[string]string{
		"#!/usr/bin/env pyton\n":    `"pyton"`,
		"#!/usr/bin/env sh\r\n":     `"sh\r"`,
		"#!/usr/bin/env sh -e\n":    `"sh -e"`,
		"echo no first line\n":      "#! line",
		"#!/usr/bin/env sh\n":       "",
		"#!/usr/bin/env -S sh -e\n": "",
	} {
		j := golaunch(t, "--check", "./script").write("script", text)
		check(t, os.Chmod(j.path("script"), 0o755))
		if j.wait(); (j.ProcessState.ExitCode() == 0) != (problem == "") || !strings.Contains(j.stderr.String(), problem) {
			j.fatalf("for %q, want the problem %q", text, problem)
		}
	}
}

func TestTimeoutNamesTheHostThatWasNotReached(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--check", ""} {
		j := golaunch(t, with(flags+" --timeout 0.3 -H ash,localhost --remote-shell ./stuck", []string{"true"})...).write("stuck", "#!/bin/sh\nexec sleep 3600\n")
		check(t, os.Chmod(j.path("stuck"), 0o755))
		if j.exits(124).reports("ran out of time", "waited for", "ash"); flags != "" {
			j.row("ash", "NO", "failed").row("localhost", "NO")
		}
	}
}
