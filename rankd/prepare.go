package rankd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// A job is this host's share of one job.
type job struct {
	*proto.Prepare
	start     *proto.Start
	hostIndex int
	env       []string
	programs  map[int]string // by app, as found on this host
	ranks     []*rank
	crowded   bool // the host has more ranks than CPUs
	cancelled bool
}

// prepare checks all that can be checked before any rank starts, on any host.
func (d *daemon) prepare(p *proto.Prepare) {
	_, hosts, hostIndex := p.Layout.Dense(d.Host)
	j := &job{Prepare: p, hostIndex: hostIndex, env: p.Env, programs: make(map[int]string)}
	if d.Remote {
		j.env = rankenv.Relocate(p.Env, os.Environ())
	}
	reply := &proto.Prepared{Job: p.Job, Name: d.node.Name}
	if p.Survey && hostIndex < 0 {
		return
	} else if p.Survey {
		if err := d.assign(j, reply); err != nil {
			reply.Err = prepareError(proto.CodeLauncher, "%v", err)
		}
		d.send(reply)
		return
	}
	d.jobs[p.Job] = j
	d.mu.Lock()
	scratchErr := d.makeScratch()
	for _, member := range d.node.AddJob(p) {
		r := &rank{self: member.Self(), Proc: member.Proc, member: member, job: j}
		j.ranks, d.ranks[member] = append(j.ranks, r), r
	}
	d.mu.Unlock()
	if hostIndex < 0 {
		return
	}
	makeRoom(len(d.running) + len(j.ranks))
	j.crowded = len(d.running)+len(j.ranks) > runtime.NumCPU()

	defer d.send(reply)
	if scratchErr != nil {
		reply.Err = prepareError(proto.CodeLauncher, "cannot create a scratch folder: %v; set TMPDIR there to a writable folder", scratchErr)
		return
	}
	if reply.Err = d.check(j); reply.Err.Code != 0 {
		return
	}
	if err := d.assign(j, reply); err != nil {
		reply.Err = prepareError(proto.CodeLauncher, "%v", err)
		return
	}
	d.expectFiles(j)
	if slices.Contains(p.Families, "pmix") {
		if err := d.listenPMIx(); err != nil {
			reply.Err = prepareError(proto.CodeLauncher, "cannot serve PMIx on the loopback interface: %v; leave pmix out of --rank-env to do without", err)
			return
		}
	}
	if slices.Contains(p.Families, "torch") {
		if err := d.describeNetwork(reply, hosts > 1, j.hostIndex == 0); err != nil {
			reply.Err = prepareError(proto.CodeLauncher, "cannot choose MASTER_ADDR and MASTER_PORT: %v; leave torch out of --rank-env to do without", err)
		}
	}
}

// makeRoom readies the process to start many ranks.
func makeRoom(ranks int) {
	if ranks <= 8 {
		return
	}
	// A thread in vfork keeps its P, so the rest of the daemon needs others.
	runtime.GOMAXPROCS(spawners(ranks) + 2)
	// Each time that a process with threads outgrows its table of descriptors,
	// the kernel pauses it for a whole RCU grace period. Once is enough.
	if fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 4*ranks); err == nil {
		closeAll(fd)
	}
}

func prepareError(code int, format string, args ...any) proto.PrepareError {
	return proto.PrepareError{Code: code, Text: fmt.Sprintf(format, args...)}
}

func (d *daemon) check(j *job) proto.PrepareError {
	for _, r := range j.ranks {
		if j.programs[r.self.App] != "" {
			continue
		}
		path, p := locate(j.Apps[r.self.App], j.env)
		if p.Code != 0 {
			return p
		}
		j.programs[r.self.App] = path
		d.log.Debug("found the program", "path", path)
	}

	// Each rank costs us its stdout and stderr, two PMI sockets, and maybe its stdin.
	need := 5*(len(d.running)+len(j.ranks)) + 32
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil && limit.Cur < uint64(need) {
		return prepareError(proto.CodeLauncher, "%d ranks need %d open files, but the hard limit is %d; raise it (ulimit -Hn) or run fewer ranks there", len(j.ranks), need, limit.Max)
	}
	return proto.PrepareError{}
}

// locate returns the program that app would run, in the environment env.
func locate(app proto.App, env []string) (string, proto.PrepareError) {
	if err := unix.Access(app.Dir+"/.", unix.X_OK); err != nil {
		return "", prepareError(proto.CodeLauncher, "cannot enter the working directory %s: %v; create it there, or choose another with -wdir or a spawn's wdir key", app.Dir, err)
	}
	search, ok := rankenv.Lookup(slices.Concat(env, app.Env), "PATH")
	if !ok {
		search = cmp.Or(os.Getenv("PATH"), "/bin:/usr/bin") // as execvp does
	}
	if app.Path != "" {
		search = app.Path + ":" + search
	}
	return findProgram(app.Args[0], app.Dir, search)
}

// findProgram looks a name up as a shell in dir would, and then, as Open MPI
// does, in dir itself.
func findProgram(name, dir, search string) (string, proto.PrepareError) {
	folders := []string{""}
	missing := "copy it there, or start from a folder that all hosts share"
	if !strings.Contains(name, "/") {
		folders = append(filepath.SplitList(search), "")
		missing = "it is neither on PATH nor in " + dir + "; install it there, or give its full path"
	}
	result := prepareError(proto.CodeNotFound, "program %s not found: %s", name, missing)
	for _, folder := range folders {
		// Not filepath.Join, which would resolve ".." without regard to links.
		path := name
		if folder != "" {
			path = folder + "/" + name
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + strings.TrimPrefix(path, "./")
		}
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrPermission) && len(folders) == 1:
			result = prepareError(proto.CodeNotExecutable, "program %s is in a folder that this user cannot enter; check the folder's permissions", path)
		case err != nil, info.IsDir() && len(folders) > 1:
		case info.IsDir():
			result = prepareError(proto.CodeNotExecutable, "program %s is a directory", path)
		case unix.Access(path, unix.X_OK) != nil:
			result = prepareError(proto.CodeNotExecutable, "program %s is not executable; try chmod +x, and check that its file system is not mounted noexec", path)
		default:
			return path, proto.PrepareError{}
		}
	}
	return "", result
}

// freePort asks the kernel for a TCP port that nobody is using.
// net.Listen would first probe for IPv6 and multipath TCP.
func freePort() (int, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0) // no rank is starting now
	if err != nil {
		return 0, err
	}
	defer closeAll(fd)
	if err := syscall.Bind(fd, new(syscall.SockaddrInet4)); err != nil {
		return 0, err
	}
	addr, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	return addr.(*syscall.SockaddrInet4).Port, nil
}

// describeNetwork adds what the head needs to choose torch's meeting point.
func (d *daemon) describeNetwork(reply *proto.Prepared, manyHosts, master bool) error {
	if master {
		var err error
		if reply.FreePort, err = freePort(); err != nil {
			return err
		}
	}
	if !manyHosts {
		return nil
	}
	if words := strings.Fields(os.Getenv("SSH_CONNECTION")); d.Remote && len(words) == 4 {
		reply.ClientAddr, reply.LoginAddr = words[0], words[2]
	}
	addrs, err := net.InterfaceAddrs()
	for _, a := range addrs {
		reply.Addrs = append(reply.Addrs, a.String())
	}
	return err
}
