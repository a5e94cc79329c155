//go:build linux

package test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode"
)

func TestRanksThatAbortAtOnceAreReportedWithTheirPids(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		for range 5 {
			j := recorded(p.golaunch(t, 48, script(`echo cmd=abort exitcode=7 >&$PMI_FD; `+forever)...))
			j.exits(7).says("(pid ").omits("pid 0")
			for rank, r := range j.report().Ranks {
				if r.State == "failed" && r.PID == 0 {
					j.fatalf("the report has no pid for rank %d", rank)
				}
			}
		}
	})
}

func TestControlCodesNeverReachAMessage(t *testing.T) {
	const odd = "a\x1b[2Jb\a\rc\u009bd"
	spawning := func(key, value, program string) []string {
		return []string{"probe", "pmi", "init", spawnStep(key, value, program), "finalize"}
	}
	type test struct {
		args   []string
		status int
		shown  bool // whether a message must show the name
	}
	eachCase(t, map[string]test{
		"missing program":         {[]string{"./" + odd}, 127, true},
		"missing program on PATH": {[]string{odd}, 127, true},
		"program not executable":  {[]string{"./text" + odd}, 126, true},
		"program that is no code": {[]string{"./broken" + odd}, 126, true},
		"program that fails":      {[]string{"./fails" + odd}, 3, true},
		"program in the log":      {[]string{"-v", "./fails" + odd}, 3, true},
		"program in a restart":    {[]string{"--max-restarts", "1", "./fails" + odd}, 3, true},
		"program that hangs":      {[]string{"--timeout", "1", "./hangs" + odd}, 124, false},
		"directory":               {[]string{"-wdir", odd, "true"}, 125, true},
		"argument":                {[]string{"-v", "false", odd}, 1, false},
		"spawned program":         {spawning("wdir", ".", "./"+odd), 0, true},
		"spawn's directory":       {spawning("wdir", odd, "true"), 0, true},
		"spawn's host":            {spawning("host", odd, "true"), 0, true},
		"unknown flag":            {[]string{"--" + odd, "true"}, 125, true},
		"number":                  {[]string{"-np", odd, "true"}, 125, true},
		"host":                    {[]string{"-H", odd, "true"}, 125, true},
		"host file":               {[]string{"--hostfile", odd, "true"}, 125, true},
		"mapping":                 {[]string{"--map-by", odd, "true"}, 125, true},
		"report's path":           {[]string{"--report", odd + "/report", "true"}, 125, true},
	}, func(t *testing.T, c test) {
		j := recorded(golaunch(t, c.args...)).write("text"+odd, "")
		for name, text := range map[string]string{"broken": "no program\n", "fails": "#!/bin/sh\nexit 3\n", "hangs": "#!/bin/sh\nsleep 3600\n"} {
			check(t, os.Chmod(j.write(name+odd, text).path(name+odd), 0o755))
		}
		j.exits(c.status)
		report, _ := os.ReadFile(j.path("report.json")) // bad usage may leave none
		isCode := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if strings.ContainsFunc(j.stderr.String(), isCode) {
			j.fatalf("stderr has a control code")
		}
		if strings.ContainsFunc(string(report), isCode) || encodedControlCode.Match(report) {
			j.fatalf("the report has a control code: %q", report)
		}
		if c.shown {
			j.reports(`a\x1b[2`)
		}
	})
}

// encodedControlCode matches the JSON escapes of all but newline and tab.
var encodedControlCode = regexp.MustCompile(`[^\\](\\\\)*\\([bfr]|u00[0189])`)
