//go:build linux

package test

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// blockingPipe returns one that a process starts with as a shell would give it.
func blockingPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	var fds [2]int
	check(t, unix.Pipe2(fds[:], unix.O_CLOEXEC))
	r, w = os.NewFile(uintptr(fds[0]), "r"), os.NewFile(uintptr(fds[1]), "w")
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func TestPipesThatAnotherProcessMakesNonBlockingLoseNothing(t *testing.T) {
	t.Parallel()
	const size = 8 << 20
	for _, flags := range []string{"", "-l"} {
		in, feed := blockingPipe(t)
		drain, out := blockingPipe(t)
		j := golaunch(t, with(flags, script("touch up; exec cat"))...)
		j.Stdin, j.Stdout = in, out
		var shared []int // start closes the files
		for _, f := range []*os.File{in, out} {
			fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			check(t, err)
			shared = append(shared, fd)
		}
		j.start().until("the rank", func() bool { return j.has("up") })
		for _, fd := range shared {
			check(t, unix.SetNonblock(fd, true))
			check(t, unix.Close(fd))
		}
		go func() {
			_, _ = io.WriteString(feed, strings.Repeat("xxxxxxx\n", size/8)) // the count tells
			feed.Close()
		}()
		got, err := io.ReadAll(drain)
		if j.succeeds(); bytes.Count(got, []byte("xxxxxxx\n")) != size/8 || err != nil {
			j.fatalf("%d bytes have arrived, %v", len(got), err)
		}
	}
}

func fullPipe(t *testing.T) *os.File {
	t.Helper()
	_, w := blockingPipe(t)
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	check(t, err)
	_, err = w.Write(make([]byte, size))
	check(t, err)
	return w
}

func TestSignalEndsAHeadWhoseReportCannotBePrinted(t *testing.T) {
	t.Parallel()
	j := recorded(golaunch(t, script("exit 3")...))
	j.Stderr = fullPipe(t)
	j.start().until("the report", func() bool { text, _ := os.ReadFile(j.path("report.json")); return len(text) > 0 })
	j.signal(unix.SIGTERM).exits(3)
}

func TestSignalEndsAHeadWhoseJSONReportIsNotRead(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--report", "/dev/stdout", "touch", "ran")
	j.Stdout = fullPipe(t)
	check(t, j.Stdout.(*os.File).Chmod(0o666))
	j.start().until("the rank's end", func() bool { return j.has("ran") && len(j.daemonsAndKeepers()) == 0 })
	j.signal(unix.SIGTERM).wait()
	j.reports("cannot write the report")
}

func TestReportIsWrittenThoughTheJobHasMovedItsFile(t *testing.T) {
	t.Parallel()
	for change, path := range map[string]string{
		"rm -r out":                      "out/report",
		"touch copy; mv copy out/report": "out/report",
		"mv out done":                    "done/report",
	} {
		j := golaunch(t, with("--report out/report", script(change))...)
		check(t, os.Mkdir(j.path("out"), 0o755))
		check(t, os.Chmod(j.path("out"), 0o777)) // the job is another user's
		if j.succeeds(); !strings.Contains(readFile(t, j.path(path)), "succeeded") {
			j.fatalf("%s has no report", path)
		}
	}
}

func TestReportTellsThatAPlanHadNoReader(t *testing.T) {
	t.Parallel()
	r, w := blockingPipe(t)
	check(t, r.Close())
	j := recorded(golaunch(t, "--dry-run", "true"))
	j.Stdout = w
	if j.exits(125); !strings.Contains(readFile(t, j.path("report.json")), "broken pipe") {
		j.fatalf("the report does not tell of the pipe")
	}
}

func TestFileThatIsOurOwnStdoutIsNotEmptied(t *testing.T) {
	t.Parallel()
	j := golaunch(t, "--outfile-pattern", "log", "echo", "new").write("log", "old\n")
	log, err := os.OpenFile(j.path("log"), os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	defer log.Close()
	check(t, log.Chmod(0o666))
	j.Stdout = log
	j.succeeds().holds("log", "old\nnew\n")
}

func TestParentOfALinkedWorkingDirectoryIsTheRealOne(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"-wdir ../data", "-wdir ../../link/../data", "-wdir ../absent/../data", "--ship ../data", "--preload-files ../data/file"} {
		j := golaunch(t, with(flags, []string{"cat", "file"})...)
		for _, dir := range []string{"real/sub", "real/data", "data"} {
			check(t, os.MkdirAll(j.path(dir), 0o755))
		}
		check(t, os.Symlink("real/sub", j.path("link")))
		j.write("real/data/file", "right\n").write("data/file", "wrong\n")
		j.Dir = j.path("link")
		j.setenv("PWD=" + j.Dir).succeeds().prints("right")
	}
}

func TestDirectoriesThatOnlyLookAlikeAreNotCollectedAsOne(t *testing.T) {
	t.Parallel()
	j := golaunch(t, strings.Fields("--collect file -n 1 -wdir link/../data true : -n 1 -wdir data true")...)
	for _, dir := range []string{"real/sub", "real/data", "data"} {
		check(t, os.MkdirAll(j.path(dir), 0o755))
	}
	check(t, os.Symlink("real/sub", j.path("link")))
	j.exits(125).reports("any of the programs' directories")
}
