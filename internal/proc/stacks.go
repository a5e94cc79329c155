package proc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/tail"
	"github.com/golaunch/golaunch/internal/words"
)

// MaxTracers is how many debuggers run at once. Gdb can take a gigabyte for a large program.
const MaxTracers = 4

const (
	maxTraced     = 256
	maxFrames     = 48
	maxFrameWidth = 200
	maxToolOutput = 1 << 20

	// gdbDepth leaves room for the frames that are dropped. An endless recursion would take gdb minutes.
	gdbDepth = 2 * maxFrames
)

// These lines stand for frames. They have no count, since stacks that differ only in depth should fold.
const (
	outerFrames    = "[outer frames left out]"
	repeatedFrames = "[that frame repeats]"
)

// A Target is a rank whose stack is wanted.
type Target struct {
	proto.RankSample

	// Find returns the path of a debugger, or "" if there is none.
	Find func(tool string) string
}

// Trace returns the stacks of targets, with identical ones folded.
func (in *Inspector) Trace(ctx context.Context, targets []Target) []proto.Stack {
	ctx, cancel := context.WithTimeout(ctx, proto.StackTime)
	defer cancel()
	in.tracing.Lock() // whoever holds it has an earlier deadline
	defer in.tracing.Unlock()

	// Time may run out, so ranks that are unlike their neighbours go first.
	kind := func(t Target) string { return fmt.Sprint(t.Activity, t.Command, t.Waiting) }
	alike := make(map[string]int)
	for _, t := range targets {
		alike[kind(t)]++
	}
	slices.SortFunc(targets, func(a, b Target) int { return cmp.Or(alike[kind(a)]-alike[kind(b)], a.Rank-b.Rank) })

	found := make([]proto.Stack, len(targets))
	var tracers sync.WaitGroup
	turns := make(chan struct{}, MaxTracers)
	for i, t := range targets {
		if i >= maxTraced {
			found[i].Err = fmt.Sprintf("only %d ranks of a host are looked at", maxTraced)
			continue
		}
		turns <- struct{}{}
		tracers.Go(func() {
			defer func() { <-turns }()
			in.held.Store(t.Pid, true)
			defer in.held.Delete(t.Pid)
			if frames, err := t.stack(ctx); err != nil {
				found[i].Err = err.Error()
			} else {
				found[i].Frames = joinFrames(frames)
			}
		})
	}
	tracers.Wait()

	var stacks []proto.Stack
	for i, s := range found {
		at := slices.IndexFunc(stacks, func(old proto.Stack) bool { return old.Frames == s.Frames && old.Err == s.Err })
		if at < 0 {
			at, stacks = len(stacks), append(stacks, s)
		}
		stacks[at].Ranks = append(stacks[at].Ranks, targets[i].Proc)
	}
	return stacks
}

// joinFrames returns at most maxFrames lines.
func joinFrames(frames []string) string {
	if len(frames) > maxFrames {
		frames = append(frames[:maxFrames-1], outerFrames)
	}
	return strings.Join(frames, "\n")
}

// stack returns the frames of the main thread, innermost first.
func (t Target) stack(ctx context.Context) ([]string, error) {
	if t.Activity == proto.Hidden {
		return nil, errors.New("no debugger may attach to a program that is set-user-ID or unreadable")
	}
	pid := strconv.Itoa(t.Pid)
	err := errors.New("neither gdb nor, for Python, py-spy is on the host's PATH; install one there")
	exe, _ := os.Readlink("/proc/" + pid + "/exe") // if that is refused, gdb will say why
	if spy := t.Find("py-spy"); spy != "" && strings.HasPrefix(filepath.Base(exe), "python") {
		var out string
		if out, err = runTool(ctx, spy, "dump", "--nonblocking", "--pid", pid); err != nil {
			return nil, err
		} else if frames := pySpyFrames(out); len(frames) > 0 {
			return frames, nil
		}
		err = toolError("py-spy", out, pid)
	}
	gdb := t.Find("gdb")
	if gdb == "" {
		return nil, err
	}
	if t.Activity == proto.Blocked {
		return nil, errors.New("a debugger cannot attach to a process that is blocked in the kernel; see dmesg on the host")
	}
	if strings.Contains(exe, "/valgrind/") && strings.HasSuffix(exe, "-linux") {
		return nil, errors.New("it runs under valgrind, whose stack only vgdb can read; enter the running rank, and try vgdb --pid=$GOLAUNCH_PID v.info scheduler")
	}
	if isTraced(t.Pid) {
		return nil, errors.New("a debugger or strace is attached to it already; ask that one, or detach it")
	}
	out, err := runGdb(ctx, gdb, t.Pid)
	if err != nil && out != "" && t.Activity != proto.Stopped {
		syscall.Kill(t.Pid, syscall.SIGCONT) // gdb was killed, perhaps with its SIGSTOP still on the way
	}
	if err != nil {
		return nil, err
	} else if frames := gdbFrames(out); len(frames) > 0 {
		return frames, nil
	}
	return nil, toolError("gdb", out, pid)
}

func runGdb(ctx context.Context, gdb string, pid int) (string, error) {
	dir := fmt.Sprintf("/proc/%d/cwd", pid) // for libraries that it has loaded by a relative path
	// Arguments and addresses differ from rank to rank, and may be secrets.
	args := []string{gdb, "-nx", "-batch", "-iex", "set auto-load off", "-cd", dir, "-p", strconv.Itoa(pid),
		"-ex", "set print frame-arguments none", "-ex", "set print address off", "-ex", "echo " + gdbMark + `\n`}
	program, deleted := Program(pid)
	contained, code := hasOtherMounts(pid), readCode(pid)
	if contained { // gdb would try to enter them, which only root may
		args = append(args, "-iex", fmt.Sprintf("set sysroot /proc/%d/root", pid))
	} else { // for libraries of a relative path, if it has changed its directory since
		args = append(args, "-iex", "set solib-search-path "+strings.Join(codeFolders(code), ":"))
	}
	if deleted || contained {
		args = append(args, "-se", fmt.Sprintf("/proc/%d/exe", pid))
	}
	backtrace, replaced := "backtrace %d", replacedLibraries(code, program)
	if len(replaced) > 0 {
		backtrace = listAddresses
	}
	args = append(args, "-ex", fmt.Sprintf(backtrace, gdbDepth+1))
	out, err := runTool(ctx, args...)
	return cutAtReplaced(out, replaced), err
}

func hasOtherMounts(pid int) bool {
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	return err == nil && theirs != ours
}

// cutShort says why ctx has ended.
func cutShort(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errors.New("the ranks were stopped before the debugger had it")
	}
	return fmt.Errorf("the host's %v for stacks ran out; attach a debugger by hand", proto.StackTime)
}

// runTool returns the start of what a program writes. It cannot return the exit
// status, since the daemon reaps all children in one place.
func runTool(ctx context.Context, args ...string) (string, error) {
	if ctx.Err() != nil {
		return "", cutShort(ctx)
	}
	// Otherwise gdb would translate its messages, ask servers for symbols, give its own Python the job's library, and write to a rank's profile.
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return slices.Contains([]string{"LC_ALL", "DEBUGINFOD_URLS", "PYTHONHOME", "PYTHONPATH", "LD_PRELOAD", "LD_AUDIT"}, name)
	})
	out, err := RunTool(ctx, append(env, "LC_ALL=C"), args...)
	if err != nil && ctx.Err() != nil {
		return out, cutShort(ctx)
	} else if err != nil {
		return "", fmt.Errorf("cannot start %s: %w; check that it runs on the host", args[0], err)
	}
	return tail.Clean(out), nil
}

// toolError says why a tool gave no stack, in words that are alike for all ranks.
func toolError(tool, out, pid string) error {
	if strings.Contains(out, "Operation not permitted") || strings.Contains(out, "Permission Denied") {
		return fmt.Errorf("%s may not attach; allow it with sysctl kernel.yama.ptrace_scope=0, or SYS_PTRACE in a container", tool)
	}
	first, _, _ := strings.Cut(strings.TrimSpace(out), "\n")
	return fmt.Errorf("%s found no stack: %.*s; try it by hand", tool, maxFrameWidth, cmp.Or(strings.ReplaceAll(first, pid, "PID"), "it printed nothing"))
}

// gdbMark parts the backtrace from the frame that gdb prints as it attaches.
const gdbMark = "golaunch-stack"

// gdbFrames leaves out the frames within MPI, where a rank that polls is somewhere else at every instant.
func gdbFrames(out string) []string {
	frames := allGdbFrames(out)
	for _, prefix := range []string{"PMPI_", "MPI_"} { // programs use the second for their own functions too
		for i, frame := range slices.Backward(frames) {
			if strings.HasPrefix(frame, prefix) {
				return frames[i:]
			}
		}
	}
	return frames
}

// allGdbFrames reads lines such as "#1  main (argc=..., argv=...) at ring.c:12".
func allGdbFrames(out string) []string {
	_, out, _ = strings.Cut(out, gdbMark)
	var frames []string
	for line := range strings.Lines(out) {
		number, frame, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !strings.HasPrefix(number, "#") {
			continue
		} else if len(frames) == gdbDepth {
			frames = append(frames, outerFrames)
			break
		}
		frame = strings.TrimSpace(frame)
		var place string
		if end := max(strings.LastIndex(frame, ") at "), strings.LastIndex(frame, ") from ")); end >= 0 {
			if start := strings.LastIndex(frame[:end], " ("); start >= 0 {
				word, file, _ := strings.Cut(frame[end+2:], " ")
				frame, place = frame[:start], " "+word+" "+filepath.Base(file)
			}
		}
		frames = append(frames, words.Shorten(strings.TrimSuffix(frame, " ()"), maxFrameWidth)+words.Shorten(place, maxFrameWidth))
	}
	// A stripped program has long runs of frames with no name.
	return slices.CompactFunc(frames, func(a, b string) bool { return a == b && strings.HasPrefix(a, "??") })
}

// pySpyFrames reads the indented lines under the heading of the main thread,
// or of the first thread if none has that name.
func pySpyFrames(out string) []string {
	threads := strings.Split(out, "\nThread ")[1:]
	if len(threads) == 0 {
		return nil
	}
	main := max(0, slices.IndexFunc(threads, func(t string) bool { return strings.Contains(t, `: "MainThread"`) }))
	var frames []string
	for line := range strings.Lines(threads[main]) {
		if strings.HasPrefix(line, " ") {
			frames = append(frames, words.Shorten(strings.TrimSpace(line), maxFrameWidth))
		}
	}
	return frames
}
