package rankd

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/golaunch/golaunch/internal/proto"
)

// hostFacts returns facts that are equal for two daemons only if either could
// run the other's ranks. It returns "" if the kernel does not tell.
//
// The root folder stands in for the mount namespace, of which pam_namespace
// makes one for each login. The host name and the addresses part virtual machines
// that were restored from one snapshot, and so have one boot id.
func hostFacts() string {
	var root syscall.Stat_t
	if bootID() == "" || syscall.Stat("/", &root) != nil {
		return ""
	}
	var facts []string
	addrs, _ := net.InterfaceAddrs() // what one daemon cannot read, the other cannot either
	for _, a := range addrs {
		facts = append(facts, a.String())
	}
	slices.Sort(facts)
	for _, kind := range []string{"ipc", "net", "pid", "user", "uts"} {
		namespace, _ := os.Readlink("/proc/self/ns/" + kind)
		facts = append(facts, namespace)
	}
	name, _ := os.Hostname()
	return fmt.Sprintln(bootID(), name, os.Geteuid(), root.Dev, root.Ino, facts)
}

// identify tells the head which host this is, given the result of hostFacts.
func (d *daemon) identify(facts string) {
	if facts == "" {
		return
	}
	if d.Remote { // several slurmd may divide a machine; a local daemon has only the head's variables
		facts += os.Getenv("SLURMD_NODENAME")
	}
	d.relay.Send(0, &proto.Identity{ID: fmt.Sprintf("%.16x", sha256.Sum256([]byte(d.Pool+"\n"+facts)))})
}
