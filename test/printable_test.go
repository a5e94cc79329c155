//go:build linux

package test

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode"
)

// oddName would clear a terminal, move its cursor and reverse its text.
const oddName = "odd\x1b[2J\r\x7f\u009b\u202ename"

// showsOddNameSafely checks that golaunch printed the name, and none of its codes.
func (j *job) showsOddNameSafely() {
	j.t.Helper()
	text := j.stdout.String() + j.stderr.String()
	if !strings.Contains(text, "odd") || strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
		j.fatalf("want the odd name, without its control codes")
	}
}

func TestCommandPrintsNoControlCodeOfItsOwn(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		status int
		args   []string
	}{
		"flag":        {125, []string{"--" + oddName, "true"}},
		"value":       {125, []string{"--rank-by", oddName, "true"}},
		"host file":   {125, []string{"--hostfile", oddName, "true"}},
		"app file":    {125, []string{"--app", oddName}},
		"rankfile":    {125, []string{"--rankfile", oddName, "true"}},
		"report file": {125, []string{"--report", oddName + "/report", "true"}},
		"output file": {125, []string{"--output-filename", "/proc/" + oddName, "true"}},
		"warning":     {0, []string{"-x", oddName, "true"}},
		"dry run":     {0, []string{"--dry-run", oddName}},
		"map":         {0, []string{"--display-map", "true", oddName}},
		"check":       {127, []string{"--check", oddName}},
		"program":     {127, []string{oddName}},
	} {
		t.Run(name, func(t *testing.T) { golaunch(t, test.args...).exits(test.status).showsOddNameSafely() })
	}
	t.Run("but passes on those of ranks", func(t *testing.T) {
		j := golaunch(t, "sh", "-c", `echo "$0"; echo "$0" >&2`, oddName).exits(0)
		if j.stdout.String() != oddName+"\n" || j.stderr.String() != oddName+"\n" {
			j.fatalf("the rank's output was changed")
		}
	})
}

func TestStatusPrintsNoControlCode(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "./"+oddName, "3600")
	where := "GOLAUNCH_STATUS_DIR=" + j.path("status")
	check(t, os.Symlink("/bin/sleep", j.path(oddName)))
	j.setenv(where).start()
	pid := strconv.Itoa(j.Process.Pid)
	j.until("the rank and the status socket", func() bool { return len(j.ranks()) == 1 && j.has("status/"+pid) })
	for _, args := range []string{"", "--json", pid, pid + " --json"} {
		golaunch(t, strings.Fields("--status "+args)...).setenv(where).succeeds().showsOddNameSafely()
	}
	j.signal(syscall.SIGTERM).exits(143)
}
