//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/golaunch/golaunch/test/internal/proc"
)

// A Host has its own address, name, process ids, /tmp, /dev/shm and sshd.
// Every other folder is the head's, except [HeadOnly].
type Host struct {
	Name    string // node1, node2 and so on
	Address string

	init *initProcess
}

// AddHosts starts n more hosts, and returns once they accept logins.
// Their sshd gives each login the variables in env, as NAME=VALUE.
func (c *Cluster) AddHosts(n int, env ...string) ([]*Host, error) {
	c.mu.Lock()
	if len(c.hosts)+n > MaxHosts {
		c.mu.Unlock()
		return nil, fmt.Errorf("a cluster has room for %d hosts", MaxHosts)
	}
	hosts := make([]*Host, n)
	for i := range hosts {
		number := len(c.hosts) + 1
		hosts[i] = &Host{Name: hostName(number), Address: address(number)}
		c.hosts = append(c.hosts, hosts[i])
	}
	c.mu.Unlock()

	errs := make([]error, n)
	var wg sync.WaitGroup
	for i, h := range hosts {
		wg.Go(func() { errs[i] = h.start(env) })
	}
	wg.Wait()
	return hosts, errors.Join(errs...)
}

func (h *Host) start(env []string) (err error) {
	h.init, err = startInit(roleHostInit, append([]string{h.Name}, env...)...)
	if err != nil {
		return err
	}
	if err := h.joinBridge(); err != nil {
		return err
	}
	return h.awaitSSH(true)
}

// startHost runs in the host's first process.
func startHost() (*exec.Cmd, error) {
	name, env := os.Args[1], os.Args[2:]
	// The head's mounts arrive here, and ours go nowhere.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, err
	}
	err := errors.Join(
		mount("proc", "/proc", "proc", 0, ""),
		mount("sysfs", "/sys", "sysfs", 0, ""), // MPI libraries list interfaces there
		mountScratch("/tmp"),
		mountScratch("/dev/shm"),
		mountScratch(HeadOnly),
		unix.Sethostname([]byte(name)),
	)
	if err != nil {
		return nil, err
	}
	cmd := sshd(name, env)
	return cmd, cmd.Start()
}

func (h *Host) first() proc.Process { return proc.Process(h.init.cmd.Process.Pid) }

// Command returns a command that runs on h as root, without a login.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(int(h.first())), "--net", "--mount", "--uts", "--ipc", "--pid", "--", name}
	return exec.Command(program("nsenter"), append(enter, args...)...)
}

// Path returns the name by which the head reaches h's file of the given
// absolute name.
func (h *Host) Path(name string) string { return h.first().Path("root" + name) }

// Processes lists what runs on h besides its first process. The ids are the
// head's, so they can be signalled from there.
func (h *Host) Processes() []proc.Process {
	namespace := h.first().Namespace("pid")
	return proc.Find(func(p proc.Process) bool {
		return p != h.first() && p.Namespace("pid") == namespace
	})
}
