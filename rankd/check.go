package rankd

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// check returns the answer to m, also if a file system hangs.
func (d *daemon) check(m *proto.Check) *proto.Checked {
	if len(m.Apps) == 0 || slices.ContainsFunc(m.Apps, func(app proto.App) bool { return len(app.Args) == 0 }) {
		return &proto.Checked{Err: prepareError(proto.CodeLauncher, "its daemon was asked to check no program")}
	}
	var env []string
	reply, ok := resultWithin(d.Timeout, func() (c *proto.Checked) {
		var err error
		env, err = d.localEnv(m.Env)
		if c = describeHost(slices.Concat(env, m.Apps[0].Env)); err != nil {
			c.Err = prepareError(proto.CodeLauncher, "%v", err)
		}
		return c
	})
	if ok && reply.Err.Code != 0 {
		return reply
	}
	if !ok {
		return &proto.Checked{Err: hung("the host could not be described", d.Timeout)}
	}
	for _, app := range m.Apps {
		p, ok := resultWithin(d.Timeout, func() proto.Program { return d.describeProgram(app, env) })
		if !ok {
			reply.Err = hung("program "+app.Args[0]+" could not be found and read", d.Timeout)
			break
		}
		reply.Programs = append(reply.Programs, p)
	}
	return reply
}

func tellTime() *proto.Time { return &proto.Time{UnixNano: time.Now().UnixNano()} }

// describeHost leaves out what it cannot learn. A job that needs it will say why.
func describeHost(env []string) *proto.Checked {
	c := &proto.Checked{User: strconv.Itoa(os.Getuid()), Arch: runtime.GOARCH, CPUs: runtime.NumCPU()}
	if u, err := user.Current(); err == nil {
		c.User = u.Username
	}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		c.Arch = unix.ByteSliceToString(system.Machine[:])
	}
	visible, masked := rankenv.Lookup(env, "CUDA_VISIBLE_DEVICES")
	gpus, _ := gpu.List(os.DirFS("/"), visible, masked)
	for _, g := range gpus {
		c.GPUs = append(c.GPUs, g.Name)
	}
	meminfo, _ := os.ReadFile("/proc/meminfo")
	_, total, _ := strings.Cut(string(meminfo), "MemTotal:")
	_, _ = fmt.Sscan(total, &c.Memory)
	c.Memory <<= 10

	// Go has raised our own soft limit on files, so only the hard one is known.
	_, c.OpenFiles = limits(unix.RLIMIT_NOFILE)
	c.LockedMemory, _ = limits(unix.RLIMIT_MEMLOCK)
	c.StackSize, _ = limits(unix.RLIMIT_STACK)
	return c
}

func limits(resource int) (soft, hard int64) {
	var l unix.Rlimit
	_ = unix.Getrlimit(resource, &l) // fails only for an unknown resource
	signed := func(n uint64) int64 {
		if n >= math.MaxInt64 {
			return -1
		}
		return int64(n)
	}
	return signed(l.Cur), signed(l.Max)
}

func (d *daemon) describeProgram(app proto.App, env []string) (p proto.Program) {
	_, p.Path, p.Err = d.transfer.locateApp(app, env)
	if p.Err.Code != 0 {
		return p
	}
	f, err := os.Open(p.Path)
	if err != nil {
		return p // it can be run without being readable
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err == nil {
		p.Digest = hex.EncodeToString(sum.Sum(nil))
	}
	start := make([]byte, 256)
	n, _ := f.ReadAt(start, 0) // a script may be shorter
	if start = start[:n]; !bytes.HasPrefix(start, []byte("#!")) && !bytes.ContainsRune(start, 0) {
		p.Err = explainStart(syscall.ENOEXEC, p.Path, 0)
	} else if name := d.missingInterpreter(string(start), app, env); name != "" {
		p.Err = prepareError(proto.CodeNotFound, "the interpreter %q that %s names was not found; check its #! line, also for Windows line ends", name, p.Path)
	}
	return p
}

// missingInterpreter reads a script's #! line as the kernel does, to which a carriage return is no space.
func (d *daemon) missingInterpreter(start string, app proto.App, env []string) string {
	line, _, whole := strings.Cut(start, "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.FieldsFunc(line, func(c rune) bool { return c == ' ' || c == '\t' })
	if !isScript || !whole || len(words) == 0 || !filepath.IsAbs(words[0]) {
		return ""
	} else if _, err := os.Stat(words[0]); errors.Is(err, fs.ErrNotExist) {
		return words[0]
	}
	name := strings.Join(words[1:], " ") // Linux gives the rest of the line as one argument
	if filepath.Base(words[0]) == "env" && name != "" && !strings.ContainsAny(name, "=/") && name[0] != '-' && (len(words) == 2 || runtime.GOOS == "linux") {
		app.Args, app.Path = []string{name}, ""
		if _, _, problem := d.transfer.locateApp(app, env); problem.Code == proto.CodeNotFound {
			return name
		}
	}
	return ""
}
