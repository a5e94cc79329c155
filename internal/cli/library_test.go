package cli

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

var (
	// othersFlag matches a flag of another program: after that program's name,
	// or alone, as an argument for it.
	othersFlag = regexp.MustCompile(`\b(sh|ssh|ssh must not have|ssh-keygen|ulimit|kill|nvidia-smi) -\w+|^(-[a-z]|--quiet|--cpu-bind=none)$`)
	anyFlag    = regexp.MustCompile(`(?:^|[^\w-])(--?[A-Za-z][\w-]*)`)
)

// flagsIn returns the flags of ours that text names.
func flagsIn(text string) (names []string) {
	for _, match := range anyFlag.FindAllStringSubmatch(othersFlag.ReplaceAllString(text, ""), -1) {
		if lookup(match[1]) != nil {
			names = append(names, match[1])
		}
	}
	return names
}

func TestOurFlagsAreToldFromThoseOfOthers(t *testing.T) {
	for text, want := range map[string]string{
		"raise --timeout, or try (--pty=never)": "--timeout --pty",
		"check ulimit -n, or lower -n":          "-n",
		"-H":                                    "-H",
		"-c":                                    "",
		"a time-timeout; see --no-such-flag":    "",
	} {
		if got := strings.Join(flagsIn(text), " "); got != want {
			t.Errorf("%q names %q, want %q", text, got, want)
		}
	}
}

// A Go program that uses the library has no flags to change.
func TestLibraryNamesNoFlag(t *testing.T) {
	exempt := []string{"cmd/", "internal/cli/", "internal/setting/"}
	testenv.InspectProduct(t, func(at token.Position, node ast.Node) {
		text := testenv.Literal(node)
		if text == "" || slices.ContainsFunc(exempt, func(dir string) bool { return strings.HasPrefix(at.Filename, dir) }) {
			return
		}
		for _, name := range flagsIn(text) {
			t.Errorf("%v: the text names the flag %s; name it through internal/setting", at, name)
		}
	})
}

func TestSettingsAreNamedByFlagsThatWork(t *testing.T) {
	testenv.InspectProduct(t, func(at token.Position, node ast.Node) {
		if !strings.HasPrefix(at.Filename, "internal/setting/") {
			return
		}
		for _, match := range anyFlag.FindAllStringSubmatch(testenv.Literal(node), -1) {
			if f := lookup(match[1]); f == nil || f.set == nil {
				t.Errorf("%v: %s is no flag that works", at, match[1])
			}
		}
	})
}
