//go:build linux

// Package cluster turns a program into the head of a throwaway cluster, made
// of Linux namespaces and real OpenSSH servers. It needs root.
//
// [Enter] starts the program again in namespaces of its own. That copy is the
// head: what it runs with os/exec runs on the head, with ordinary pipes,
// terminals and signals. It then adds hosts and users:
//
//	func main() {
//		cluster.Init()
//		c, err := cluster.Enter()
//		hosts, err := c.AddHosts(2)
//		user, err := c.AddUser(cluster.Account{})
//		err = user.Command("ssh", "node1", "hostname").Run()
//	}
//
// There is no Close. Every process descends from one PID namespace, whose
// first process ends with the program however that ends, and the kernel then
// takes the mounts and the network away.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// MaxHosts is the number of hosts that a cluster has room for.
	MaxHosts = 250

	// Shared is a folder that the head and all hosts see, as over NFS.
	Shared = root + "/shared"

	// HeadOnly is a folder that is empty on every host but the head.
	HeadOnly = root + "/head"

	root  = "/run/cluster"
	etc   = root + "/etc"
	homes = root + "/home"
)

// A Cluster is a head and its hosts. Its methods may be called concurrently.
type Cluster struct {
	knownHosts string

	mu    sync.Mutex
	hosts []*Host // kept, because a host ends when its control socket is collected
	users int
}

// Inside reports whether this process is the copy that [Enter] started.
func Inside() bool { return os.Getenv(roleVariable) == roleHead }

// Enter runs the program again from its start, as the head of a new cluster,
// and exits with that copy's status. In the copy it returns the cluster, which
// has no hosts yet and drops inbound connections to the head. In the original
// it returns only if this machine cannot hold a cluster.
func Enter() (*Cluster, error) {
	if Inside() {
		return setUpCluster()
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("not running as root")
	}
	for _, name := range []string{"ip", "nft", "nsenter", "ssh", "sshd"} {
		if _, err := exec.LookPath(program(name)); err != nil {
			return nil, err
		}
	}
	first, err := startInit(roleHeadInit, os.Args[1:]...)
	if err != nil {
		return nil, err
	}
	os.Exit(first.wait())
	panic("unreachable")
}

// isolateHead gives the head its own mounts and name.
func isolateHead() error {
	// Nothing may be mounted until mounts have stopped reaching the machine.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	return errors.Join(
		// Homes that are mounted later must appear on the hosts too.
		mount("", "/run", "", unix.MS_SHARED, ""),
		mount("proc", "/proc", "proc", 0, ""),
		mount("sysfs", "/sys", "sysfs", 0, ""),
		mountScratch("/dev/shm"),
		unix.Sethostname([]byte("head")),
	)
}

// setUpCluster makes what all hosts have in common.
func setUpCluster() (*Cluster, error) {
	unix.Umask(0o022) // the cluster's users read what root writes here
	for _, dir := range []string{Shared, HeadOnly, etc, homes, "/run/sshd"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	c := new(Cluster)
	for _, step := range []func() error{replaceNameService, makeBridge, c.configureSSH} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c, c.AdmitInbound(false)
}

// replaceNameService covers the machine's lists of hosts and users with the
// cluster's, and keeps look-ups from going any further than those.
func replaceNameService() error {
	files := map[string]string{
		"hosts":         hostsFile(),
		"nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
	}
	// The machine's accounts stay, since servers such as sshd need their own.
	for _, name := range []string{"passwd", "group"} {
		data, err := os.ReadFile("/etc/" + name)
		if err != nil {
			return err
		}
		files[name] = strings.TrimSpace(string(data)) + "\n"
	}
	for name, text := range files {
		file := filepath.Join(etc, name)
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			return err
		}
		if err := mount(file, "/etc/"+name, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

// mountScratch covers dir with an empty folder that anyone may write.
func mountScratch(dir string) error {
	return mount("tmpfs", dir, "tmpfs", 0, "mode=1777")
}

// program returns the path of a system tool, which PATH may leave out.
func program(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return "/usr/sbin/" + name
}
