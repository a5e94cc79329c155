package exception

import (
	"slices"
	"strings"
)

// The reports of C and C++, their loader and their sanitizers.

const (
	libstdcxx = "terminate called "
	libcxx    = "libc++abi: terminating"

	thrownHeading  = "after throwing an instance of '"
	severalThreads = "as when several threads throw at once"
)

// dropLaterThrows removes what libstdc++ says for each thread that throws after the first.
// That lands anywhere within the first one's report, which is written in pieces.
func dropLaterThrows(stderr string) string {
	i := strings.Index(stderr, thrownHeading)
	if i < 0 {
		return stderr
	}
	return stderr[:i] + strings.ReplaceAll(stderr[i:], libstdcxx+"recursively", "")
}

// typeOnLaterLine returns the type that a later throw has parted from its heading, or "".
func typeOnLaterLine(lines []string) string {
	line := at(lines, skip(lines, 1, func(line string) bool { return line == "" }))
	name, closed := strings.CutSuffix(line, "'")
	if closed || strings.Contains(name, "::") || slices.Contains(lines, "'") {
		return name
	}
	return ""
}

func startsTerminate(lines []string, i int) bool {
	rest, ok := after(lines[i], libstdcxx)
	return ok && hasAnyPrefix(rest, "after throwing", "without an active", "recursively") ||
		containsAny(lines[i], libcxx, "uncaught exception of type ")
}

func parseTerminate(lines []string) report {
	var r report
	var first string
	if rest, ok := after(lines[0], thrownHeading); ok {
		if r.Type, _, _ = strings.Cut(rest, "'"); r.Type == "" {
			r.Type = typeOnLaterLine(lines)
		}
		if r.Type == "" {
			r.Type, r.Message = "std::terminate", "the exception's type was cut off, "+severalThreads
		}
		r.Type = thrownType(r.Type)
		// The two lines are separate writes, so another thread's may fall between.
		i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "  what():") })
		if i < 0 {
			return r
		}
		first, lines, r.ownIfAborted = strings.TrimPrefix(lines[i], "  what():"), lines[i:], i
	} else if rest, ok := after(lines[0], "uncaught exception of type "); ok {
		r.Type, first, ok = strings.Cut(rest, ": ")
		r.Type = thrownType(r.Type)
		if !ok {
			return r
		}
	} else {
		// Usually a thread that was still joinable when something else ended main.
		r.Type, r.role = "std::terminate", followUp
		if rest, ok := after(lines[0], libstdcxx); ok {
			r.Message = "called " + rest
		}
		if r.Message == "called recursively" {
			r.Message += ", " + severalThreads
		}
		return r
	}
	// Torch puts a stack in what().
	frames := skip(lines, 1, func(line string) bool { return !isTorchFrame(line) })
	message, n := freeForm(first, lines[1:frames])
	r.Message, r.ownIfAborted = message, r.ownIfAborted+1+n
	r.Stack = join(lines[frames:skip(lines, frames, isTorchFrame)])
	return r
}

// thrownType returns the type that the program threw, without the template in
// which std::throw_with_nested wraps it.
func thrownType(name string) string {
	template, argument, _ := strings.Cut(name, "<")
	argument, closed := strings.CutSuffix(argument, ">")
	// libc++ may put its own in a namespace for the ABI, such as std::__1.
	wrapper := template == "std::_Nested_exception" || strings.HasPrefix(template, "std::") && strings.HasSuffix(template, "::__nested")
	if !wrapper || !closed {
		return name
	}
	return strings.TrimSpace(argument) // the demangler writes "> >"
}

func isTorchFrame(line string) bool { return hasAnyPrefix(line, "Exception raised from ", "frame #") }

// parseAssertion words the reports of glibc and MPICH as musl words its own,
// with the condition first.
func parseAssertion(line string) report {
	var message string
	if place, rest, ok := strings.Cut(line, ": Assertion `"); ok && strings.HasSuffix(rest, " failed.") {
		_, place, _ = strings.Cut(place, ": ") // the program's name
		message = strings.TrimSuffix(rest, "' failed.") + " (" + place + ")"
	} else if place, rest, ok := strings.Cut(line, ": Assertion '"); ok && strings.HasSuffix(rest, "' failed.") { // libstdc++
		place, _, _ = strings.Cut(place, ": ") // a long signature follows
		message = strings.TrimSuffix(rest, "' failed.") + " (" + place + ")"
	} else if rest, ok := strings.CutPrefix(line, "Assertion failed in file "); ok {
		place, condition, _ := strings.Cut(rest, ": ")
		message = condition + " (" + place + ")"
	} else if rest, ok := strings.CutPrefix(line, "Assertion failed: "); ok {
		message = rest
	} else {
		return report{}
	}
	return report{Exception: Exception{Type: "assertion failed", Message: message}}
}

// parseVirtualCall knows what the C++ runtime says before it calls std::terminate with no exception.
func parseVirtualCall(line string) report {
	if line != "pure virtual method called" && line != "deleted virtual method called" {
		return report{}
	}
	return report{Exception: Exception{Type: "std::terminate", Message: line}, role: background} // it is often met at exit
}

const fatalLog = "fatal log message"

// parseFatalLog knows the last line of glog and Abseil, as in JAX: "F0101 10:52:41.385577 124 client.h:80] text". The date may have a year.
// It is a follow-up, since a library may give up as the process exits after an exception.
func parseFatalLog(line string) report {
	rest, fatal := strings.CutPrefix(line, "F")
	date, rest := span(rest, isDigit)
	_, message, ok := strings.Cut(rest, "] ")
	if !fatal || len(date) != 4 && len(date) != 8 || !strings.HasPrefix(rest, " ") || !ok {
		return report{}
	}
	return report{Exception: Exception{Type: fatalLog, Message: message}, role: followUp}
}

func parseLoader(line string) report {
	for _, name := range []string{"error while loading shared libraries", "symbol lookup error", "relocation error"} {
		if message, ok := after(line, ": "+name+": "); ok {
			return report{Exception: Exception{Type: name, Message: message}}
		}
	}
	// The program was built on a newer system than this host.
	// Python's exceptions quote the same words.
	if strings.Contains(line, ": version `") && strings.Contains(line, "' not found (required by ") && !isErrorLine(line) {
		_, message, _ := strings.Cut(line, ": ")
		return report{Exception: Exception{Type: "version lookup error", Message: message}}
	}
	return report{}
}

// parseHeap knows what glibc says before it aborts. That is a follow-up since
// a program that is already failing often trips over its heap as it exits.
func parseHeap(line string) report {
	if !hasAnyPrefix(line, "free(): ", "malloc(): ", "realloc(): ", "munmap_chunk(): ", "double free or corruption",
		"corrupted size vs. ", "corrupted double-linked list", "*** stack smashing detected", "*** buffer overflow detected") {
		return report{}
	}
	return report{Exception: Exception{Type: "memory corruption", Message: line}, role: followUp}
}

const (
	sanitizerRule = "=================="
	leakSanitizer = "LeakSanitizer"
)

func startsSanitizer(lines []string, i int) bool { return sanitizerHeading(lines[i]).Type != "" }

func sanitizerHeading(line string) report {
	if rest, ok := after(line, "==ERROR: ", "WARNING: "); ok {
		name, message, _ := strings.Cut(rest, ": ")
		if strings.HasSuffix(name, "Sanitizer") && !strings.Contains(name, " ") {
			r := report{Exception: Exception{Type: name, Message: message}}
			switch {
			case name == leakSanitizer:
				r.role = aside
			case strings.HasPrefix(message, "ABRT "):
				r.role = followUp
			case name == "ThreadSanitizer":
				r.role = background
			}
			return r
		}
	}
	// UBSan gives no name, only "file:line:column", and by default runs on.
	if place, message, ok := strings.Cut(line, ": runtime error: "); ok && strings.Count(place, ":") == 2 &&
		!strings.Contains(place, " ") && isDigit(rune(place[len(place)-1])) {
		return report{Exception: Exception{Type: "UndefinedBehaviorSanitizer", Message: message + " (" + place + ")"}, role: background, mayGoOn: true}
	}
	return report{}
}

func parseSanitizer(lines []string) report {
	r := sanitizerHeading(lines[0])
	end := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "SUMMARY: ") }) + 1
	if end == 0 {
		end = skip(lines, 1, isIndented)
	}
	r.Stack = join(lines[1:end])
	// A map of memory and its legend follow.
	r.own = skip(lines, end, func(line string) bool {
		return isIndented(line) || hasAnyPrefix(line, "Shadow ", "=", "<memory cannot") || strings.Contains(line, ": note: ") || shellsNotice().MatchString(line)
	})
	return r
}
