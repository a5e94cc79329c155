package cli

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/testenv"
)

func TestEveryNameHasOneMeaningAndIsInTheHelp(t *testing.T) {
	help, man := strings.Fields(strings.ReplaceAll(helpText(true), ",", " ")), strings.ReplaceAll(manPage("v1"), `\-`, "-")
	for f := range allFlags {
		if (f.help == "") == (f.refusal == "") || f.env != "" && f.set == nil {
			t.Errorf("the row of %s is incomplete", f.synopsis())
		}
		for _, name := range f.spellings() {
			if lookup("-"+name) != f {
				t.Errorf("two flags are called %s", name)
			}
			if !slices.Contains(help, dashed(name)) || !strings.Contains(man, dashed(name)) {
				t.Errorf("the help or the manual leaves out %s", name)
			}
		}
	}
}

func TestPlainHelpFitsOneScreen(t *testing.T) {
	lines := strings.Split(helpText(false), "\n")
	if len(lines) > 30 || slices.ContainsFunc(lines, func(line string) bool { return len(line) > 80 }) {
		t.Errorf("the help is too large:\n%s", helpText(false))
	}
}

func TestDocumentsNameOnlyFlagsThatExist(t *testing.T) {
	text, err := os.ReadFile("../../docs/flags.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?:`|golaunch )(--?[a-zA-Z][a-zA-Z-]*)").FindAllStringSubmatch(string(text), -1) {
		if lookup(match[1]) == nil {
			t.Errorf("docs/flags.md names %s, which is no flag", match[1])
		}
	}
}

func TestManualFormatsWithoutWarnings(t *testing.T) {
	cmd := exec.Command(testenv.Program(t, "groff"), "-man", "-Tutf8", "-ww", "-z")
	cmd.Stdin = strings.NewReader(manPage("v1"))
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("groff: %v\n%s", err, out)
	}
}

func TestShellsCompleteFlagsAndValues(t *testing.T) {
	const (
		bash = `. ./bash; COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			_golaunch; echo "${COMPREPLY[@]}"`
		fish = `source ./fish; complete -C $LINE | string split -f1 \t`
		// Zsh completes only in its line editor, which needs a terminal.
		zsh = `zmodload zsh/zpty; zpty z zsh -fi
			zpty -w z 'autoload compinit; compinit -uD; . ./zsh; golaunch() { print -r -- "GOT ${@[-1]} END"; }'
			zpty -w z "$LINE"$'\t'; zpty -r -m z out '*GOT [-a-z]* END*'; zpty -d z; print -r -- ${${out##*GOT }%% END*}`
	)
	for shell, script := range map[string]string{"bash": bash, "fish": fish, "zsh": zsh} {
		t.Run(shell, func(t *testing.T) {
			if shell == "zsh" {
				testenv.Long(t, "zsh to index its completions")
			}
			testenv.Program(t, shell)
			text, err := completion(shell)
			if err != nil {
				t.Fatal(err)
			}
			inFolder(t, map[string]string{shell: text})
			for line, want := range map[string]string{
				"golaunch -np 2 --mca a b --dry":            "--dry-run",
				"golaunch --bind-to so":                     "socket",
				"golaunch --bind-to=so":                     "socket",
				"golaunch --bind-to=core --dry":             "--dry-run",
				"golaunch ./a : --dry":                      "--dry-run",
				"golaunch -ppn 2 --dry":                     "--dry-run",
				`golaunch --remote-shell "ssh -p 22" --dry`: "--dry-run",
			} {
				cmd := exec.Command(shell, "-c", script)
				cmd.Env = []string{"LINE=" + line, "PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TERM=dumb"}
				if out, err := cmd.CombinedOutput(); err != nil || strings.TrimPrefix(strings.TrimSpace(string(out)), "--bind-to=") != want {
					t.Errorf("%q is completed with %q, %v; want %s", line, out, err, want)
				}
			}
		})
	}
}
