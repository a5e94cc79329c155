package bootstrap

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"
)

//go:embed script.sh
var source string

// Script returns one line of POSIX sh that finds or fetches the daemon and
// then executes it with args. These must be plain words; anything a user wrote
// belongs in the daemon's own protocol, where no shell sees it.
func (s *Shipper) Script(args ...string) (string, error) { return s.script(true, args) }

// CheckingScript is like Script, but reads all of a cached copy to check it,
// which takes about as long as the daemon does to start.
func (s *Shipper) CheckingScript(args ...string) (string, error) { return s.script(false, args) }

func (s *Shipper) script(trust bool, args []string) (string, error) {
	for _, arg := range args {
		if arg == "" || strings.Trim(arg, plainCharacters) != "" {
			return "", fmt.Errorf("the daemon's argument %q is not a plain word", arg)
		}
	}
	bin, err := s.likeliest()
	if err != nil {
		return "", err
	}
	id, err := bin.identity.Get()
	if err != nil {
		return "", err
	}
	return strings.NewReplacer(
		"@UNAME@", bin.platform.uname(),
		"@NAME@", id.name,
		"@TRUST@", strconv.FormatBool(trust),
		"@SUM@", id.sum,
		"@FALLBACKS@", strings.Join(s.fallbacks, " "),
		"@ARGS@", strings.Join(args, " "),
	).Replace(fold(source)), nil
}

const plainCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=.,/:+"

// fold drops a script's comment lines and joins the others,
// since tcsh allows no newline inside quotes.
func fold(script string) string {
	var kept []string
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			kept = append(kept, line)
		}
	}
	return strings.Join(kept, " ")
}

// LoginLine returns a command that makes a login shell replace itself with
// /bin/sh running script, which must be one line. Bash, dash, zsh, tcsh and
// fish all read it the same way.
func LoginLine(script string) string { return "exec /bin/sh -c " + Quote(script) }

// Quote returns one line of text as one word, for any of those shells.
func Quote(text string) string {
	// Even inside single quotes, tcsh acts on "!" and fish on a backslash.
	// Outside them, a backslash escapes the same way everywhere.
	quote := strings.NewReplacer(`'`, `'\''`, `!`, `'\!'`, `\`, `'\\'`)
	return "'" + quote.Replace(text) + "'"
}
