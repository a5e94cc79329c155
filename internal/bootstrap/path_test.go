package bootstrap

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestAnyPathCanHoldTheCache(t *testing.T) {
	shells := map[string][]string{
		"sh":   {"/bin/sh", "-c"},
		"bash": {"/bin/sh", "-c", `eval "exec $0 --posix ${1#exec /bin/sh}"`, testenv.Program(t, "bash")},
	}
	for name, shell := range shells {
		t.Run(name, func(t *testing.T) {
			for _, folder := range []string{`CORP\carol\n\0`, "a\n" + marker + "nowhere\n", `-n *?[a] %s "'$(x)` + "`\t\xff é "} {
				h := newHost(t)
				h.shell, h.home = shell, filepath.Join(t.TempDir(), folder)
				must(t, os.Mkdir(h.home, 0o755))
				if !h.works() || h.works() {
					t.Errorf("%q: want an upload the first time only", folder)
				}
				h.onlyCopy(h.cache())
			}
		})
	}
}

func TestRelativeFolderIsNoOption(t *testing.T) {
	for variable, cache := range map[string]string{"HOME": ".cache/golaunch", "TMPDIR": "golaunch-tester"} {
		h := newHost(t)
		must(t, os.Mkdir(h.tmp+"/-p", 0o755))
		h.before = `cd "$TMPDIR"; HOME=; ` + variable + "=-p; "
		if !h.works() || h.works() {
			t.Errorf("%s: want an upload the first time only", variable)
		}
		h.onlyCopy(filepath.Join(h.tmp, "-p", cache))
	}
}

func TestUploadWorksWithoutTheToolsThatReportOnIt(t *testing.T) {
	for _, tool := range []string{"dd", "tee", "timeout"} {
		h := newHost(t)
		h.fake(tool, "exit 127")
		h.works()
	}
}
