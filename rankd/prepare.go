package rankd

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// A job is this host's share of one job.
type job struct {
	*proto.Prepare
	start     *proto.Start
	name      string
	hostIndex int
	env       []string
	programs  map[int]string // by app, as found on this host
	ranks     []*rank
}

// prepare checks all that can be checked before any rank starts, on any host.
func (d *daemon) prepare(p *proto.Prepare) *proto.Prepared {
	_, index := p.Layout.Dense()
	j := &job{Prepare: p, name: exchange.JobName(d.Run, p.Job), hostIndex: index[d.Host], env: p.Env, programs: make(map[int]string)}
	if d.Remote {
		j.env = rankenv.Relocate(p.Env, os.Environ())
	}
	d.jobs[p.Job] = j
	d.mu.Lock()
	for i, member := range d.node.AddJob(d.Run, p) {
		j.ranks = append(j.ranks, &rank{Rank: member, job: j, local: i})
	}
	d.mu.Unlock()

	reply := &proto.Prepared{Host: d.Host, Job: p.Job}
	if reply.Problem = d.check(j); reply.Problem.Code != 0 {
		return reply
	}
	if slices.Contains(p.Families, "torch") {
		if err := d.describeNetwork(reply, len(index) > 1, j.hostIndex == 0); err != nil {
			reply.Problem = problem(proto.CodeLauncher, "cannot choose MASTER_ADDR and MASTER_PORT: %v; leave torch out of --rank-env to do without", err)
		}
	}
	return reply
}

func problem(code int, format string, args ...any) proto.Problem {
	return proto.Problem{Code: code, Text: fmt.Sprintf(format, args...)}
}

func (d *daemon) check(j *job) proto.Problem {
	for _, r := range j.ranks {
		if j.programs[r.App] != "" {
			continue
		}
		app := j.Apps[r.App]
		if err := unix.Access(app.Dir+"/.", unix.X_OK); err != nil {
			return problem(proto.CodeLauncher, "cannot enter the working directory %s: %v; create it there, or choose another with -wdir", app.Dir, err)
		}
		search, ok := rankenv.Lookup(slices.Concat(j.env, app.Env), "PATH")
		if !ok {
			search = os.Getenv("PATH")
		}
		path, p := findProgram(app.Args[0], app.Dir, search)
		if p.Code != 0 {
			return p
		}
		j.programs[r.App] = path
		d.log.Debug("found the program", "path", path)
	}

	// Each rank costs us its stdout, stderr and PMI socket, and maybe its stdin.
	need := 4*(len(d.running)+len(j.ranks)) + 32
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil && limit.Cur < uint64(need) {
		return problem(proto.CodeLauncher, "%d ranks need %d open files, but the hard limit is %d; raise it (ulimit -Hn) or run fewer ranks there", len(j.ranks), need, limit.Max)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.makeScratch(); err != nil {
		return problem(proto.CodeLauncher, "cannot create a scratch folder: %v; set TMPDIR there to a writable folder", err)
	}
	// MPICH 5 removes these itself only if the job gets far enough.
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, j.name)
	for _, kind := range []string{"shm", "vci"} {
		d.litter.add(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, hash.Sum32(), j.hostIndex))
	}
	return proto.Problem{}
}

// makeScratch creates the private folder for the ranks' error files.
func (d *daemon) makeScratch() error {
	if d.scratch != "" {
		return nil
	}
	var first error
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		dir, err := filepath.Abs(filepath.Join(parent, fmt.Sprintf("golaunch-%s-%d", d.Run, d.Host)))
		if err == nil {
			// The keeper hears first, so that no moment is left to be killed in.
			d.litter.add(dir)
			if err = os.Mkdir(dir, 0o700); err == nil {
				d.scratch = dir
				return nil
			}
			d.litter.paths = d.litter.paths[:len(d.litter.paths)-1]
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// findProgram looks a name up as a shell in dir would, and then, as Open MPI
// does, in dir itself.
func findProgram(name, dir, search string) (string, proto.Problem) {
	folders := []string{""}
	missing := "copy it there, or start from a folder that all hosts share"
	if !strings.Contains(name, "/") {
		folders = append(filepath.SplitList(search), "")
		missing = "it is neither on PATH nor in " + dir + "; install it there, or give its full path"
	}
	result := problem(proto.CodeNotFound, "program %s not found: %s", name, missing)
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
			result = problem(proto.CodeNotExecutable, "program %s is in a folder that this user cannot enter; check the folder's permissions", path)
		case err != nil, info.IsDir() && len(folders) > 1:
		case info.IsDir():
			result = problem(proto.CodeNotExecutable, "program %s is a directory", path)
		case unix.Access(path, unix.X_OK) != nil:
			result = problem(proto.CodeNotExecutable, "program %s is not executable; try chmod +x, and check that its file system is not mounted noexec", path)
		default:
			return path, proto.Problem{}
		}
	}
	return "", result
}

// describeNetwork adds what the head needs to choose torch's meeting point.
func (d *daemon) describeNetwork(reply *proto.Prepared, manyHosts, master bool) error {
	if master {
		l, err := net.Listen("tcp", ":0")
		if err != nil {
			return err
		}
		reply.FreePort = l.Addr().(*net.TCPAddr).Port
		_ = l.Close()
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
