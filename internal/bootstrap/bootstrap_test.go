package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

const daemonFlag = "--test-daemon"

// The test binary doubles as a daemon that speaks first and then echoes.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == daemonFlag {
		fmt.Printf("%s umask %03o\n", os.Args[0], syscall.Umask(0))
		_, _ = io.Copy(os.Stdout, os.Stdin)
		syscall.Exit(0) // os.Exit would linger under the race detector
	}
	os.Exit(m.Run())
}

// A host is a shell with its own home and temporary folder.
type host struct {
	t         *testing.T
	shipper   *Shipper
	home, tmp string
	path      string
	shell     []string // runs the login line
	before    string   // stands for the start-up files
	args      []string // for the daemon
}

// newHost ships cat, which is small and shows that the input is intact.
func newHost(t *testing.T) *host {
	if runtime.GOOS != "linux" {
		testenv.Missing(t, "Linux: the stand-in for the daemon must be an ELF program")
	}
	return newHostFor(t, testenv.Program(t, "cat"))
}

func newHostFor(t *testing.T, binaries ...string) *host {
	h := &host{t: t, shipper: New(binaries, nil), path: os.Getenv("PATH"), shell: []string{"/bin/sh", "-c"}}
	h.home, h.tmp = filepath.Join(t.TempDir(), `it's a $home`), t.TempDir()
	must(t, os.Mkdir(h.home, 0o755))
	h.shipper.fallbacks = h.shipper.fallbacks[:1] // stay out of the real /tmp
	return h
}

func (h *host) cache() string    { return filepath.Join(h.home, ".cache", "golaunch") }
func (h *host) fallback() string { return filepath.Join(h.tmp, "golaunch-tester") }

// A link is a login's input and output. It counts what is sent.
type link struct {
	io.Reader
	stdin io.WriteCloser
	sent  int
	limit int // if not zero, the link breaks after so many bytes
}

func (l *link) Write(p []byte) (int, error) {
	if l.limit > 0 && l.sent+len(p) > l.limit {
		n, _ := l.stdin.Write(p[:l.limit-l.sent])
		return n, io.ErrClosedPipe
	}
	l.sent += len(p)
	return l.stdin.Write(p)
}

const probe = "for the daemon\x00\xff\n"

// launch boots the daemon and sends it probe. It returns what the daemon
// printed, and how many bytes the bootstrap sent.
func (h *host) launch(limit int) (output string, sent int, err error) {
	script, err := h.shipper.Script(h.args...)
	if err != nil {
		return "", 0, err
	}
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, h.shell[0], append(h.shell[1:], h.before+LoginLine(script))...)
	cmd.Env = []string{"HOME=" + h.home, "TMPDIR=" + h.tmp, "USER=tester", "PATH=" + h.path}
	cmd.Stderr = h.t.Output()
	l := &link{limit: limit}
	l.stdin, err = cmd.StdinPipe()
	if err != nil {
		return "", 0, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", 0, err
	}
	l.Reader = stdout
	if err := cmd.Start(); err != nil {
		return "", 0, err
	}
	if _, err := h.shipper.Boot(l); err != nil {
		_, _, _ = l.stdin.Close(), stdout.Close(), cmd.Wait()
		return "", l.sent, err
	}
	_, err = io.WriteString(l.stdin, probe)
	err = errors.Join(err, l.stdin.Close())
	out, readErr := io.ReadAll(stdout)
	return string(out), l.sent, errors.Join(err, readErr, cmd.Wait())
}

// works launches, and reports whether that took an upload.
func (h *host) works() (uploaded bool) {
	h.t.Helper()
	out, sent, err := h.launch(0)
	if err != nil || out != probe {
		h.t.Errorf("the daemon printed %q, error %v; want %q", out, err, probe)
	}
	return sent > 100
}

func (h *host) fails(want ...string) {
	h.t.Helper()
	_, _, err := h.launch(0)
	for _, w := range want {
		if err == nil || !strings.Contains(err.Error(), w) {
			h.t.Errorf("got error %v; want one with %q", err, w)
		}
	}
}

// onlyCopy returns the one file in dir, which must be a daemon.
func (h *host) onlyCopy(dir string) string {
	h.t.Helper()
	files := list(dir)
	if len(files) != 1 || !strings.HasPrefix(files[0], "golaunch-") {
		h.t.Fatalf("%s holds %q; want one daemon", dir, files)
	}
	return filepath.Join(dir, files[0])
}

// fake puts a script first on the host's PATH.
func (h *host) fake(name, script string) {
	dir := h.t.TempDir()
	must(h.t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	h.path = dir + ":" + h.path
}

// install links programs into the one folder of the host's PATH.
func (h *host) install(names ...string) {
	for _, name := range names {
		must(h.t, os.Symlink(testenv.Program(h.t, name), filepath.Join(h.path, name)))
	}
}

func list(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunningProgramShipsItselfAndSpeaksFirst(t *testing.T) {
	h := newHostFor(t)
	h.args, h.before = []string{daemonFlag}, "umask 002; "
	for _, state := range []string{"cold", "cached"} {
		out, sent, err := h.launch(0)
		must(t, err)
		if want := h.onlyCopy(h.cache()) + " umask 002\n" + probe; out != want {
			t.Errorf("%s: the daemon printed %q; want %q", state, out, want)
		}
		if (sent == 0) != (state == "cached") {
			t.Errorf("%s: sent %d bytes", state, sent)
		}
	}
	if info, err := os.Stat(h.cache()); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the cache is not private: %v, %v", info, err)
	}
}

func TestEveryLoginShellRunsTheScript(t *testing.T) {
	for _, shell := range []string{"bash", "dash", "zsh", "tcsh", "fish"} {
		t.Run(shell, func(t *testing.T) {
			h := newHost(t)
			h.shell = []string{testenv.Program(t, shell), "-c"}
			if !h.works() || h.works() {
				t.Error("want an upload the first time only")
			}

			const text = `!x !! \ \\ \n "$HOME" {a,b} ~ * # ;`
			cmd := exec.Command(h.shell[0], "-c", LoginLine("printf %s '"+text+"'"))
			cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + h.path}
			if out, err := cmd.Output(); string(out) != text {
				t.Errorf("printed %q, error %v; want %q", out, err, text)
			}
		})
	}
}

func TestScriptRunsWhereShIsBash(t *testing.T) {
	h := newHost(t)
	// The wrapper swaps the /bin/sh of the login line for bash.
	h.shell = []string{"/bin/sh", "-c", `eval "exec $0 --posix ${1#exec /bin/sh}"`, testenv.Program(t, "bash")}
	if !h.works() || h.works() {
		t.Error("want an upload the first time only")
	}
	h.onlyCopy(h.cache())
}

func TestStartUpFilesMayPrint(t *testing.T) {
	h := newHost(t)
	h.before = `printf 'Welcome\n\377golaunch-boot'; ps -o args= -p $$ 2>/dev/null; printf 'no newline'; `
	h.works()
	h.works()
}

func TestEndlessStartUpOutputFails(t *testing.T) {
	h := newHost(t)
	endless := struct {
		io.Reader
		io.Writer
	}{strings.NewReader(strings.Repeat("y\n", maxOutput)), io.Discard}
	if _, err := h.shipper.Boot(endless); err == nil || !strings.Contains(err.Error(), "start-up files") {
		t.Errorf("got %v", err)
	}
}

func TestLockedAccountIsQuoted(t *testing.T) {
	h := newHost(t)
	h.before = "echo This account is not available.; exit 1; "
	h.fails("login ended", "This account is not available.")
}

func TestDamagedCopyIsReplaced(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"truncated": func(b []byte) []byte { return b[:len(b)/2] },
		"empty":     func([]byte) []byte { return nil },
		"one bit":   func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.works()
			path := h.onlyCopy(h.cache())
			data, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(data), 0o700))
			if !h.works() || h.works() {
				t.Error("want exactly one more upload")
			}
			h.onlyCopy(h.cache())
		})
	}
}

func TestInterruptedUploadLeavesNoFile(t *testing.T) {
	h := newHost(t)
	if _, _, err := h.launch(2000); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v; want the link's error", err)
	}
	if left := append(list(h.cache()), list(h.fallback())...); len(left) > 0 {
		t.Errorf("left %q", left)
	}
}

func TestSimultaneousFirstLaunchesShareAHome(t *testing.T) {
	h := newHost(t)
	var wg sync.WaitGroup
	for range 12 {
		wg.Go(func() { h.works() })
	}
	wg.Wait()
	h.onlyCopy(h.cache())
	if left := list(h.tmp); len(left) > 0 {
		t.Errorf("fell back to %q", left)
	}
}

func TestUnusableHomeFallsBack(t *testing.T) {
	for name, spoil := range map[string]func(*host){
		"missing":      func(h *host) { must(h.t, os.Remove(h.home)) },
		"not a folder": func(h *host) { must(h.t, os.WriteFile(filepath.Join(h.home, ".cache"), nil, 0o600)) },
		"read-only":    func(h *host) { h.mountHome("ro") },
		"noexec":       func(h *host) { h.mountHome("noexec") },
		"full":         func(h *host) { h.mountHome("size=4k") },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			spoil(h)
			if !h.works() || h.works() {
				t.Error("want an upload the first time only")
			}
			h.onlyCopy(h.fallback())
		})
	}
}

// mountHome gives each login a private file system as its home.
func (h *host) mountHome(options string) {
	unshare := testenv.Program(h.t, "unshare")
	for _, flags := range []string{"-m", "-rm"} {
		if exec.Command(unshare, flags, "mount", "-t", "tmpfs", "test", h.home).Run() == nil {
			h.shell = []string{unshare, flags, "/bin/sh", "-c"}
			h.before = `mount -t tmpfs -o ` + options + ` test "$HOME" && `
			return
		}
	}
	testenv.Missing(h.t, "permission to make a mount namespace")
}

func TestOtherPeoplesFoldersAreNotUsed(t *testing.T) {
	t.Run("link", func(t *testing.T) {
		h := newHost(t)
		must(t, os.Remove(h.home))
		must(t, os.Symlink(t.TempDir(), h.fallback()))
		h.fails("is a link", h.fallback(), "TMPDIR")
	})
	t.Run("owner", func(t *testing.T) {
		if os.Getuid() != 0 {
			testenv.Missing(t, "root, who alone can give a folder away")
		}
		h := newHost(t)
		must(t, os.Remove(h.home))
		h.works()
		must(t, os.Chown(h.fallback(), 12345, 12345))
		h.fails("belongs to someone else")
	})
}

func TestOldCopiesArePruned(t *testing.T) {
	h := newHost(t)
	must(t, os.MkdirAll(h.cache(), 0o700))
	plant := func(name string, hours int) {
		path, then := filepath.Join(h.cache(), name), time.Now().Add(-time.Duration(hours)*time.Hour)
		must(t, errors.Join(os.WriteFile(path, nil, 0o700), os.Chtimes(path, then, then)))
	}
	for i := range 10 {
		plant(fmt.Sprint("golaunch-old", i), i)
	}
	plant("upload.abandoned", 72)
	plant("upload.busy", 0)
	plant("unrelated", 72)
	h.works()
	got := strings.Join(list(h.cache())[1:], " ") // hexadecimal sorts first
	want := "golaunch-old0 golaunch-old1 golaunch-old2 golaunch-old3 golaunch-old4 golaunch-old5 golaunch-old6 unrelated upload.busy"
	if got != want {
		t.Errorf("left %s\nwant %s", got, want)
	}
}

func TestHostWithFewPrograms(t *testing.T) {
	h := newHost(t)
	h.path = t.TempDir()
	h.install("uname", "cksum", "cat", "chmod", "mkdir", "mktemp", "mv", "rm")
	h.fails(`no "head" program`)
	h.install("head") // but no gzip, ln, ls or find
	h.works()
	h.onlyCopy(h.cache())
}

func TestOtherPlatformWithoutABinaryIsExplained(t *testing.T) {
	for uname, want := range map[string][]string{
		"Linux s390x": {"golaunch-linux-s390x", "Job.Daemons"},
		"SunOS sun4v": {"sunos/sun4v", "only on Linux"},
	} {
		h := newHost(t)
		h.fake("uname", "echo "+uname)
		h.fails(want...)
	}
}

func TestOtherArchitectureGetsItsOwnBinary(t *testing.T) {
	h := newHost(t)
	foreign := filepath.Join(t.TempDir(), "daemon")
	header := elfHeader(architecture{machine: 22, wide: true, big: true})
	must(t, os.WriteFile(foreign, header, 0o600))
	h.shipper.binaries = New([]string{foreign}, nil).binaries
	h.fake("uname", "echo Linux s390x")
	if _, _, err := h.launch(0); err == nil {
		t.Error("a bare header ran")
	}
	if got, err := os.ReadFile(h.onlyCopy(h.cache())); !bytes.Equal(got, header) {
		t.Errorf("cached %.40q, error %v; want the s390x file", got, err)
	}
}

func TestLoginsWorkAgainOnceTheDaemonIsBack(t *testing.T) {
	daemon := filepath.Join(t.TempDir(), "daemon")
	h := newHost(t)
	h.shipper.binaries = New([]string{daemon}, nil).binaries
	h.fails("no such file")

	cat, err := os.ReadFile(testenv.Program(t, "cat"))
	must(t, err)
	must(t, os.WriteFile(daemon, cat, 0o600))
	_, err = h.shipper.Script()
	must(t, err)
	must(t, os.WriteFile(daemon, append(cat, "upgraded"...), 0o600))
	h.fails(daemon + " has changed")

	must(t, os.WriteFile(daemon, cat, 0o600))
	h.works()
}

func TestBadDaemonOrArgumentIsRefused(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(text, []byte("#!/bin/sh\n"), 0o700))
	for _, path := range []string{text, text + ".missing", t.TempDir()} {
		if _, err := New([]string{path}, nil).Script(); err == nil || !strings.Contains(err.Error(), path+" as Job.Daemons") {
			t.Errorf("%s: got %v", path, err)
		}
	}
	for _, arg := range []string{"", "a b", "a$(b)c", "a\nb"} {
		if _, err := New(nil, nil).Script(arg); err == nil {
			t.Errorf("argument %q was accepted", arg)
		}
	}
}

func TestStampSparesOneLaunchTheChecksum(t *testing.T) {
	h := newHost(t)
	h.works()
	copied := h.onlyCopy(h.cache())
	stamp := func(age time.Duration) {
		path := filepath.Join(h.cache(), stampPrefix+filepath.Base(copied))
		must(t, errors.Join(os.WriteFile(path, []byte("\n"), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-age))))
	}
	must(t, os.Chtimes(copied, time.Time{}, time.Now().Add(-time.Minute)))
	checks := filepath.Join(t.TempDir(), "checks")
	h.fake("cksum", "printf x >>"+Quote(checks)+"; exec "+testenv.Program(t, "cksum"))
	launch := func(when, want string) {
		t.Helper()
		uploaded := h.works()
		if got, _ := os.ReadFile(checks); uploaded || string(got) != want {
			t.Fatalf("%s: %d checks so far, want %d; uploaded: %v", when, len(got), len(want), uploaded)
		}
	}
	stamp(0)
	launch("with a stamp", "")
	launch("when that launch has not renewed it", "x")
	stamp(time.Hour)
	launch("when the copy is newer than its stamp", "xx")
}
