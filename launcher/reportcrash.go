package launcher

import (
	"fmt"
	"slices"
	"strings"
)

// crash adds where the cause's core is, and its stack. It reports whether it has one.
func (t *reportText) crash() bool {
	e := t.cause
	if line := e.whereCoreIs(); line != "" {
		t.add("%s", line)
	}
	title := "stack"
	if e.crashedProcess != "" {
		title += " of " + e.crashedProcess
	}
	if e.NoStack != "" {
		t.add("no %s: %s", title, e.NoStack)
	} else if e.Stack != "" {
		t.add("%s:", title)
		t.quote(shownFrames(strings.Split(e.Stack, "\n")))
	}
	return e.Stack != ""
}

// shownFrames shortens a stack. If it leads deep into a library, the caller's
// own frames are the ones to keep.
func shownFrames(frames []string) []string {
	const innermost = 2
	own := slices.IndexFunc(frames, isOwnFrame)
	if skipped := own - 1 - innermost; len(frames) > stackLines && own > stackLines/2 {
		frames = slices.Concat(frames[:innermost], []string{fmt.Sprintf("[%d more]", skipped)}, frames[own-1:])
	}
	if len(frames) > stackLines {
		frames = append(frames[:stackLines-1], fmt.Sprintf("[%d more]", len(frames)-stackLines+1))
	}
	return frames
}

// isOwnFrame guesses whether a frame is the program's: it has a line, and not a
// name that is reserved for the language's library.
func isOwnFrame(frame string) bool {
	return strings.Contains(frame, " at ") && !strings.HasPrefix(frame, "_") && !strings.HasPrefix(frame, "std::")
}

// crashPlace returns words to follow the headline of a rank that has a stack.
func (e *RankError) crashPlace() string {
	if e.Stack == "" {
		return ""
	}
	frames := strings.Split(e.Stack, "\n")
	return ", in " + frames[max(0, slices.IndexFunc(frames, isOwnFrame))]
}

// crashedElsewhere reports whether two ranks have stacks, and those differ.
func (e *RankError) crashedElsewhere(other *RankError) bool {
	return e.Stack != "" && other.Stack != "" && e.Stack != other.Stack
}

// whereCoreIs returns a line about the rank's core file, or "".
func (e *RankError) whereCoreIs() string {
	if e.CoreFile == "" {
		return e.coreAdvice
	}
	return strings.TrimSuffix("its core is "+e.CoreFile+" on "+e.Host+"; "+e.coreAdvice, "; ")
}
