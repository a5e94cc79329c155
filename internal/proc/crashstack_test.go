package proc

import (
	"fmt"
	"strings"
	"testing"
)

func TestCrashStackStartsWhereTheProgramWentWrong(t *testing.T) {
	const ours = "syscall from libc.so.6|?? from libgolaunch-crash.so|" + signalFrame + "|"
	const aborts = "?? from libc.so.6|raise from libc.so.6|abort from libc.so.6|"
	for name, test := range map[string][2]string{
		"fault":            {"f at a.c:1|main at a.c:2", "f at a.c:1|main at a.c:2"},
		"abort":            {aborts + "main at a.c:2", "main at a.c:2"},
		"throw":            {aborts + "?? from libstdc++.so.6|std::terminate() from libstdc++.so.6|__cxxabiv1::__cxa_throw at eh_throw.cc:98|f at a.cc:1", "f at a.cc:1"},
		"raised again":     {"__GI_raise at raise.c:26|report at a.c:9|" + signalFrame + "|" + aborts + "f at a.c:1", "f at a.c:1"},
		"within a handler": {"tick at a.c:9|" + signalFrame + "|main at a.c:2", "tick at a.c:9|" + signalFrame + "|main at a.c:2"},
		"printing a stack": {aborts + strings.Repeat("malloc at malloc.c:1|", 9) + "__GI___backtrace at backtrace.c:69|" + signalFrame + "|f at a.c:1", "f at a.c:1"},
		"recursion":        {"f at a.c:1|f at a.c:2|f at a.c:2|f at a.c:2", "f at a.c:1|f at a.c:2|" + repeatedFrames},
		"nothing else":     {"raise from libc.so.6", "raise from libc.so.6"},
	} {
		if got := strings.Join(crashFrames(strings.Split(ours+test[0], "|")), "|"); got != test[1] {
			t.Errorf("%s: got %q, want %q", name, got, test[1])
		}
	}
}

func TestStackThatIsCutSaysSo(t *testing.T) {
	for depth := 1; depth <= gdbDepth+1; depth++ {
		out := gdbMark + "\n"
		for i := range depth {
			out += fmt.Sprintf("#%d  f%[1]d () at a.c:1\n", i)
		}
		lines := strings.Split(joinFrames(allGdbFrames(out)), "\n")
		if cut := lines[len(lines)-1] == outerFrames; cut != (depth > maxFrames) || len(lines) != min(depth, maxFrames) {
			t.Errorf("%d frames give %q", depth, lines)
		}
	}
}

func FuzzCrashFrames(f *testing.F) {
	f.Add("#0  ?? ()\n#1  " + signalFrame + "\n#2  raise () from /lib/libc.so.6\n#3  main () at a.c:2\n")
	f.Fuzz(func(t *testing.T, out string) {
		all := allGdbFrames(gdbMark + out)
		if frames := crashFrames(all); len(frames) > len(all) {
			t.Errorf("%q gives more frames than it has: %q", out, frames)
		}
	})
}
