package proc

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// printEnv is read alike by bash, dash, zsh, tcsh and fish. The marks set the
// variables apart from what start-up files print.
const printEnv = `exec /bin/sh -c 'printf "\0%s\0" begin; /bin/cat /proc/$$/environ; printf "%s\0" end'`

// maxLoginOutput is more than the kernel lets an environment have.
const maxLoginOutput = 16 << 20

// LoginEnv returns the environment that a login shell makes of env. The shell is
// interactive, since the usual .bashrc, to which conda adds itself, returns early otherwise.
func LoginEnv(ctx context.Context, shell string, env []string) ([]string, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	attr := &syscall.ProcAttr{Dir: "/", Env: env, Files: []uintptr{null.Fd(), w.Fd(), null.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true}}
	if home, err := os.UserHomeDir(); err == nil && syscall.Access(home, 1) == nil {
		attr.Dir = home
	}
	var pid int
	WithStarters(1, func() { pid, err = Start(ctx, shell, []string{"-" + filepath.Base(shell), "-i", "-c", printEnv}, attr) })
	w.Close()
	if err != nil {
		return nil, err
	}
	if s, running := readStat(procFS, strconv.Itoa(pid)); running {
		defer s.kill()
	}
	defer context.AfterFunc(ctx, func() { r.Close() })()
	env, err = readEnv(r)
	if err != nil {
		return nil, cmp.Or(explainEnd(ctx), err)
	}
	return env, nil
}

func explainEnd(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errors.New("it did not get to its command in time")
	}
	return ctx.Err()
}

// readEnv does not wait for the end of r, which an agent that a start-up file has begun may hold open.
func readEnv(r io.Reader) (env []string, err error) {
	items, begun := bufio.NewReader(io.LimitReader(r, maxLoginOutput)), false
	for {
		item, err := items.ReadString(0)
		switch item = strings.TrimSuffix(item, "\x00"); {
		case err != nil:
			return nil, errors.New("it ended without running its command")
		case !begun:
			begun = item == "begin"
		case item == "end":
			return env, nil
		default:
			env = append(env, item)
		}
	}
}
