package crash

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/testenv"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestLibrariesAreBuiltFromTheSource(t *testing.T) {
	sum := fmt.Appendf(nil, "%x", sha256.Sum256(read(t, "handler/handler.c")))
	for _, path := range []string{"handler/amd64.so", "handler/arm64.so"} {
		if !bytes.Contains(read(t, path), sum) {
			t.Errorf("%s is out of date; run go generate ./internal/crash", path)
		}
	}
}

func TestLibrariesLoadWithoutACLibrary(t *testing.T) {
	for _, path := range []string{"handler/amd64.so", "handler/arm64.so"} {
		f, err := elf.NewFile(bytes.NewReader(read(t, path)))
		if err != nil {
			t.Fatal(err)
		}
		if needed, err := f.ImportedSymbols(); err != nil || len(needed) > 0 { // it leaves out weak ones
			t.Errorf("%s needs %v (%v); make every import weak", path, needed, err)
		}
	}
}

func TestInstallPassesOverAFolderThatCannotBePreloadedFrom(t *testing.T) {
	if library == "" {
		testenv.Missing(t, "a signal handler for this architecture")
	}
	bad, good := filepath.Join(t.TempDir(), "two words"), t.TempDir()
	if path, err := Install(bad, "", good); err != nil || filepath.Dir(path) != good {
		t.Errorf("got %q, %v", path, err)
	}
	if _, err := Install(bad, ""); err == nil || !strings.Contains(err.Error(), "two words") {
		t.Errorf("got %v", err)
	}
}

func TestCoreIsFoundByThePattern(t *testing.T) {
	core := binary.NativeEndian.AppendUint16([]byte("\x7fELF456789abcdef"), 4)
	host, _ := os.Hostname()
	for _, test := range []struct {
		pattern       Pattern
		want, another string
	}{
		{Pattern{"core", false}, "core", "core.41"},
		{Pattern{"core", true}, "core.41", "core"},
		{Pattern{"core-%p", true}, "core-41", "core-41.41"},
		{Pattern{"", true}, ".41", "core"},
		{Pattern{"%e.%s.%h.%t", false}, "a-very-long-pro.11." + host + ".1700000000", "other.11." + host + ".1700000001"},
		{Pattern{"core.%e.%p", false}, "core.worker-thread.41", "core.worker-thread.42"},
		{Pattern{"DIR/[%%]%z%P%", false}, "[%]41", "[%]42"},
	} {
		d := Dump{Pid: 41, Signal: syscall.SIGSEGV, Program: "a-very-long-program", Dir: filepath.Join(t.TempDir(), "run[1]"), After: time.Now()}
		if err := os.Mkdir(d.Dir, 0o700); err != nil {
			t.Fatal(err)
		}
		write := func(name string, data []byte, age time.Duration) {
			path, at := filepath.Join(d.Dir, name), d.After.Add(-age)
			if err := os.WriteFile(path, data, 0o600); err != nil || os.Chtimes(path, at, at) != nil {
				t.Fatal("cannot write", path, err)
			}
		}
		p := Pattern{strings.Replace(test.pattern.text, "DIR", d.Dir, 1), test.pattern.usesPid}
		write(test.want, core, time.Hour)
		stale := p.Find(d)
		write(test.want, []byte("a file of the program's own"), 0)
		if other := p.Find(d); stale != "" || other != "" {
			t.Errorf("%+v: found the old core %q, or the other file %q", test.pattern, stale, other)
		}
		write(test.want, core, 0)
		write(test.another, core, -time.Second)
		if got := p.Find(d); got != filepath.Join(d.Dir, test.want) {
			t.Errorf("%+v: found %q, want %q", test.pattern, got, test.want)
		}
	}
}

func TestAdviceSaysHowToGetACoreThatIsNoFile(t *testing.T) {
	for pattern, want := range map[string]string{
		"|/usr/lib/systemd/systemd-coredump %P %u %g %s %t %c %h": "on node2: run coredumpctl debug 41",
		"@@/run/systemd/coredump":                                 "coredumpctl debug 41",
		"|/usr/share/apport/apport -p%p -s%s -- %E":               "/var/lib/apport/coredump/core.*.41.*",
		"|/usr/libexec/abrt-hook-ccpp %s":                         "abrt-cli list",
		"|/opt/site/collect %p":                                   "went to /opt/site/collect on node2",
		"/var/cores/%e.%p":                                        "should be /var/cores/*.41 on node2",
	} {
		if got := (Pattern{text: pattern}).Advice(Dump{Pid: 41}, "node2"); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", pattern, got, want)
		}
	}
}

// checkExpansion checks that the glob for a pattern matches the name that is shown for it.
func checkExpansion(t *testing.T, text string) {
	p, d := Pattern{text, true}, Dump{Pid: 41, Program: "a[b"}
	glob, name := p.expand(d, true, quoteGlob), p.expand(d, true, func(s string) string { return s })
	if ok, err := filepath.Match(glob, name); !ok || err != nil {
		t.Errorf("%q gives the glob %q, which does not match %q: %v", text, glob, name, err)
	}
}

func TestEveryPatternGivesAGlob(t *testing.T) {
	const letters = `%%%pet[]*?\/.c`
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := make([]byte, random.IntN(12))
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		checkExpansion(t, string(text))
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("/cores/[%e].%p.%t%")
	f.Fuzz(checkExpansion)
}
