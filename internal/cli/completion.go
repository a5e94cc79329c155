package cli

import (
	"fmt"
	"strings"
)

// completion returns the script with which a shell completes our flags.
func completion(shell string) (string, error) {
	switch shell {
	case "bash":
		return bashCompletion(), nil
	case "zsh":
		return zshCompletion(), nil
	case "fish":
		return fishCompletion(), nil
	}
	return "", fmt.Errorf("--completion: there is no script for %q; choose bash, zsh or fish", shell)
}

// completable yields the names that are worth completing, with their flags.
func completable(yield func(string, *flag) bool) {
	for f := range allFlags {
		for _, name := range f.spellings() {
			if f.refusal == "" && !yield(name, f) {
				return
			}
		}
	}
}

// bashScript walks the words so far, to tell a flag's value from the program.
const bashScript = `_golaunch() {
	local cur=${COMP_WORDS[COMP_CWORD]} word flag left=0 program= i words line=${COMP_LINE:0:COMP_POINT}
	local quoted="\"[^\"]*\"|'[^']*'"
	while [[ $line =~ $quoted ]]; do line=${line/"${BASH_REMATCH[0]}"/quoted}; done
	read -ra words <<<"$line"
	[[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
	for ((i = 1; i < ${#words[@]} - 1; i++)); do
		word=${words[i]}
		if ((left > 0)); then
			[[ $word == *=* ]] && left=0 || left=$((left - 1))
		elif [[ $word == : ]]; then
			program=
		elif [[ -z $program && $word == -* ]]; then
			flag=${word#-} flag=${flag#-}
			case $flag in
			%s) left=1 ;;
			%s) left=2 ;;
			esac
		else
			program=$word
		fi
	done
	word=${words[${#words[@]} - 1]}
	if [[ left -eq 0 && -z $program && $word == -*=* ]]; then
		flag=${word%%%%=*} cur=${word#*=} left=1
		flag=${flag#-} flag=${flag#-}
	fi
	COMPREPLY=()
	if ((left > 0)); then
		case $flag in
%s		esac
	elif [[ -z $program && $cur == -* ]]; then
		COMPREPLY=($(compgen -W '%s' -- "$cur"))
	elif [[ -z $program && $cur != */* ]]; then
		COMPREPLY=($(compgen -c -- "$cur"))
	fi
}
complete -o default -F _golaunch golaunch
`

func bashCompletion() string {
	var byWords [3][]string
	var names []string
	var values strings.Builder
	for name, f := range completable {
		names = append(names, dashed(name))
		n := len(strings.Fields(f.value))
		byWords[n] = append(byWords[n], name)
		if f.hints != "" {
			fmt.Fprintf(&values, "\t\t%s) COMPREPLY=($(compgen -W '%s' -- \"$cur\")) ;;\n", name, f.hints)
		}
	}
	return fmt.Sprintf(bashScript, strings.Join(byWords[1], "|"), strings.Join(byWords[2], "|"), &values, strings.Join(names, " "))
}

// zshStart drops the words up to the last colon, after which flags begin again.
const zshStart = `#compdef golaunch
_golaunch() {
	local colon=${words[(Ib:CURRENT-1:):]}
	if ((colon)); then words[2,colon]=(); ((CURRENT -= colon - 1)); fi
	_arguments -S \
`

func zshCompletion() string {
	var b strings.Builder
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	b.WriteString(zshStart)
	for name, f := range completable {
		action := " "
		switch {
		case f.value == "FILE" || f.value == "PATH":
			action = "_files"
		case f.value == "DIR":
			action = "_files -/"
		case len(f.completions()) > 0:
			action = "(" + escape(strings.Join(f.completions(), " ")) + ")"
		}
		values := ""
		for word := range strings.FieldsSeq(f.value) {
			values += ":" + word + ":" + action
		}
		if f.choices != nil {
			values = "::value:" + action
		}
		fmt.Fprintf(&b, "\t\t'*%s[%s]%s' \\\n", dashed(name), escape(f.help), values)
		if len(name) > 2 && len(strings.Fields(f.value)) == 1 { // a value may follow an equals sign, which is not offered
			fmt.Fprintf(&b, "\t\t'!*--%s=-%s' \\\n", name, values)
		}
		if len(name) > 2 { // understood with one dash too, but not offered
			fmt.Fprintf(&b, "\t\t'!*-%s%s' \\\n", name, values)
		}
	}
	b.WriteString("\t\t'(-)1:program:{_command_names -e; _files}' \\\n\t\t'*::arguments:_normal'\n}\n")
	// The script works both as a file on fpath and when it is sourced.
	b.WriteString("if [[ $funcstack[1] == _golaunch ]]; then _golaunch \"$@\"; else compdef _golaunch golaunch; fi\n")
	return b.String()
}

func fishCompletion() string {
	var b strings.Builder
	escape := strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace
	for name, f := range completable {
		kind, value := "-o", ""
		if strings.HasPrefix(dashed(name), "--") {
			kind = "-l"
		}
		switch {
		case f.value == "FILE" || f.value == "PATH" || f.value == "DIR" || f.value == "COMMAND":
			value = " -r"
		case f.value != "":
			value = " -x"
		}
		if hints := f.completions(); len(hints) > 0 {
			value += " -a '" + strings.Join(hints, " ") + "'"
		}
		fmt.Fprintf(&b, "complete -c golaunch %s %s%s -d '%s'\n", kind, name, value, escape(f.help))
	}
	return b.String()
}
