// Package words puts numbers, names and commands into the words of messages.
package words

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// Signal returns a signal's name, such as SIGTERM.
func Signal(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", sig)
}

// LostSignal returns the warning for a signal that has come before the ranks.
func LostSignal(sig syscall.Signal) string {
	return Signal(sig) + " has been lost, since the ranks were not running yet; send it again when they are"
}

// Shorten cuts text after width characters, and marks the cut.
func Shorten(text string, width int) string {
	if short := fmt.Sprintf("%.*s", width, text); short != text {
		return short + "..."
	}
	return text
}

// Printable returns text with its control codes and invalid bytes written out,
// as in \x1b, so that a name that holds some is shown as it is and cannot act
// on a terminal. Newlines and tabs stay.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		c, size := utf8.DecodeRuneInString(text)
		part := text[:size]
		if c == utf8.RuneError && size == 1 || c != '\n' && c != '\t' && unicode.In(c, unicode.Cc, unicode.Bidi_Control) {
			part = strings.Trim(strconv.Quote(part), `"`)
		}
		b.WriteString(part)
		text = text[size:]
	}
	return b.String()
}

// JSON returns v as indented JSON that is as safe to show as [Printable] text.
// Angle brackets, as in C++ types, stay readable.
func JSON(v any) (string, error) {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	err := enc.Encode(v)
	// Of the codes that the encoder leaves, Printable writes all but DEL as JSON does.
	// Invalid bytes can come from a MarshalJSON method.
	text := strings.ReplaceAll(strings.ToValidUTF8(b.String(), `\ufffd`), "\x7f", `\u007f`)
	return Printable(text), err
}

// Command returns a command on one line, as it would be typed.
func Command(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		switch {
		case strings.ContainsFunc(arg, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }):
			arg = strconv.Quote(arg)
		case arg == "" || strings.ContainsAny(arg, " !\"#$&'()*;<>?[\\]`{|}~"):
			arg = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
		quoted[i] = arg
	}
	return strings.Join(quoted, " ")
}

// maxItems keeps a list to about a line.
const maxItems = 12

// Ranks returns a phrase such as "rank 3" or "ranks 0-2, 7".
func Ranks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var items []string
	more := len(ranks)
	for item, count := range Ranges(slices.Sorted(slices.Values(ranks))) {
		if len(items) == maxItems {
			break
		}
		items = append(items, item)
		more -= count
	}
	return "ranks " + join(items, more)
}

// Ranges yields each run of consecutive numbers as a text such as "0-3" or "8",
// with how many numbers it holds.
func Ranges(ascending []int) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for rest := ascending; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n] == rest[0]+n {
				n++
			}
			item := strconv.Itoa(rest[0])
			if n > 1 {
				item += "-" + strconv.Itoa(rest[n-1])
			}
			if !yield(item, n) {
				return
			}
			rest = rest[n:]
		}
	}
}

// JobRanks is like Ranks, but names any job other than the first, as in "rank 2 of job 1".
func JobRanks(job int, ranks ...int) string {
	if job == 0 {
		return Ranks(ranks)
	}
	return fmt.Sprintf("%s of job %d", Ranks(ranks), job)
}

// RanksByJob is like JobRanks, for the ranks of several jobs.
func RanksByJob(ranks map[int][]int) string {
	var parts []string
	for _, job := range slices.Sorted(maps.Keys(ranks)) {
		part := JobRanks(job, ranks[job]...)
		if job == 0 && len(ranks) > 1 { // or else it would seem to be of the next job
			part += " of job 0"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " and ")
}

// Hosts returns a phrase such as "host ash" or "hosts ash, elm".
func Hosts(names []string) string {
	if len(names) == 1 {
		return "host " + names[0]
	}
	n := min(len(names), maxItems)
	return "hosts " + join(names[:n], len(names)-n)
}

func join(items []string, more int) string {
	if more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(items, ", "), more)
	}
	return strings.Join(items, ", ")
}

var meanings = map[string]string{
	"SIGABRT": "it aborted itself",
	"SIGALRM": "an alarm that it had set went off",
	"SIGBUS":  "bad access to mapped memory; check that /dev/shm is not full and that no file it uses was replaced",
	"SIGFPE":  "arithmetic error, such as a division by zero",
	"SIGHUP":  "hang-up, which golaunch did not send",
	"SIGILL":  "illegal instruction; check that the program was built for this host's CPU",
	"SIGINT":  "interrupt, which golaunch did not send",
	"SIGKILL": "killed, and not by golaunch; look for a scheduler's limit or, in dmesg, the out-of-memory killer",
	"SIGPIPE": "broken pipe: it wrote to a connection whose other end had closed",
	"SIGQUIT": "quit, which golaunch did not send",
	"SIGSEGV": "segmentation fault, an invalid memory access",
	"SIGSYS":  "forbidden system call",
	"SIGTERM": "told to terminate, and not by golaunch",
	"SIGTRAP": "breakpoint or trap instruction",
	"SIGUSR1": "user signal that it does not handle",
	"SIGUSR2": "user signal that it does not handle",
	"SIGXCPU": "over its limit of CPU time; see ulimit -t",
	"SIGXFSZ": "over its limit of file size; see ulimit -f",
}

// Meaning returns a signal's name with what a death by it means.
func Meaning(signal string) string {
	if m, ok := meanings[signal]; ok {
		return signal + " (" + m + ")"
	}
	return signal
}

// Size returns a number of bytes as in "512", "8M" or "15.6G".
func Size(bytes int64) string {
	if bytes < 1024 {
		return strconv.FormatInt(bytes, 10)
	}
	n, units := float64(bytes)/1024, "KMGTPE"
	for n >= 1024 {
		n, units = n/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + units[:1]
}
