package proc

import (
	"context"
	"io"
	"os"
	"strconv"
	"syscall"
)

// RunTool runs a program in the root folder, and returns the start of what it
// writes to stdout and stderr. If ctx ends first, it kills the program and returns
// ctx's cause. It cannot return the exit status, since the daemon reaps all children
// in one place.
func RunTool(ctx context.Context, env []string, args ...string) (string, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return "", err
	}
	defer null.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer r.Close()
	attr := &syscall.ProcAttr{Dir: "/", Env: env, Files: []uintptr{null.Fd(), w.Fd(), w.Fd()}}
	var pid int
	WithStarters(1, func() { pid, err = Start(ctx, args[0], args, attr) })
	w.Close()
	if err != nil {
		return "", err
	}
	tool, running := readStat(procFS, strconv.Itoa(pid))
	defer context.AfterFunc(ctx, func() { r.Close() })()
	out, err := io.ReadAll(io.LimitReader(r, maxToolOutput))
	if err == nil {
		_, err = io.Copy(io.Discard, r) // it must get to its end
	}
	if err != nil {
		if running {
			tool.kill()
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	return string(out), err
}
