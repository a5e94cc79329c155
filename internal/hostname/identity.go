package hostname

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
)

// An Identity is equal for two processes only if either could run the other's
// ranks. It is empty if the kernel does not tell.
type Identity string

// Identify returns that of this process.
//
// The root folder stands in for the mount namespace, of which pam_namespace
// makes one for each login. The host name and the addresses part virtual machines
// that were restored from one snapshot, and so have one boot id. Link-local addresses
// are left out, since one comes and goes with each container on the host.
func Identify() Identity {
	var root syscall.Stat_t
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if len(boot) == 0 || syscall.Stat("/", &root) != nil {
		return ""
	}
	var facts []string
	addrs, _ := net.InterfaceAddrs() // what one daemon cannot read, the other cannot either
	for _, a := range addrs {
		if ip, ok := a.(*net.IPNet); ok && !ip.IP.IsLinkLocalUnicast() {
			facts = append(facts, a.String())
		}
	}
	slices.Sort(facts)
	for _, kind := range []string{"ipc", "net", "pid", "user", "uts"} {
		namespace, _ := os.Readlink("/proc/self/ns/" + kind)
		facts = append(facts, namespace)
	}
	name, _ := os.Hostname()
	return Identity(fmt.Sprintln(string(boot), name, os.Geteuid(), root.Dev, root.Ino, facts))
}

// Digest returns a short form, which means nothing outside one pool. Node is
// Slurm's name for the host, if it has one, since several slurmd may divide a machine.
func (id Identity) Digest(pool, node string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(pool+"\n"+string(id)+node)))
}
