//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// The network is one bridge on the head, with no route to anywhere else.
const (
	bridge     = "br0"
	headNumber = 254
)

func hostName(number int) string { return fmt.Sprintf("node%d", number) }
func address(number int) string  { return fmt.Sprintf("10.200.0.%d", number) }

func hostsFile() string {
	var b strings.Builder
	fmt.Fprintf(&b, "127.0.0.1 localhost\n%s head head.cluster.test gateway\n", address(headNumber))
	for n := 1; n <= MaxHosts; n++ {
		fmt.Fprintln(&b, address(n), hostName(n), hostName(n)+".cluster.test")
	}
	return b.String()
}

func makeBridge() error {
	return ip(
		"link set lo up",
		// Without an address of its own, a bridge takes the lowest of its
		// ports', and adding a host would break the others' connections.
		"link add "+bridge+" address 02:00:00:00:00:01 type bridge",
		"address add "+address(headNumber)+"/24 dev "+bridge,
		"link set "+bridge+" up",
	)
}

// joinBridge connects h to the bridge. The head's end of the link bears h's name.
func (h *Host) joinBridge() error {
	err := ip(
		fmt.Sprintf("link add %s type veth peer name eth0 netns %d", h.Name, h.first()),
		"link set "+h.Name+" master "+bridge+" up",
	)
	if err != nil {
		return err
	}
	return feed(h.Command(program("ip"), "-batch", "-"),
		"link set lo up",
		"address add "+h.Address+"/24 dev eth0",
		"link set eth0 up",
	)
}

// Cut makes h's link lose every packet. Neither end is told: h keeps its
// carrier, and connections stay open.
func (h *Host) Cut() error { return ip("link set " + h.Name + " nomaster") }

// Restore undoes [Host.Cut].
func (h *Host) Restore() error { return ip("link set " + h.Name + " master " + bridge) }

// ForgetAddresses ends the ARP look-ups of h by the head, and by h of anyone.
// One that a cut has left pending would fail a connection after [Host.Restore].
func (h *Host) ForgetAddresses() error {
	flush := func() error {
		return errors.Join(
			ip("neighbour flush dev "+bridge+" to "+h.Address),
			feed(h.Command(program("ip"), "-batch", "-"), "neighbour flush dev eth0"))
	}
	if flush() == nil {
		return nil
	}
	return flush() // it fails if the kernel drops an entry meanwhile
}

// AdmitInbound sets whether hosts may open connections to the head.
func (c *Cluster) AdmitInbound(admit bool) error {
	rules := []string{
		"add table inet head",
		"add chain inet head input { type filter hook input priority 0; }",
		"flush chain inet head input",
	}
	if !admit {
		rules = append(rules,
			"add rule inet head input iifname "+bridge+" tcp flags & (syn | ack) == syn drop",
			"add rule inet head input iifname "+bridge+" meta l4proto udp drop",
		)
	}
	return feed(exec.Command(program("nft"), "-f", "-"), rules...)
}

func ip(commands ...string) error {
	return feed(exec.Command(program("ip"), "-batch", "-"), commands...)
}

// feed runs cmd with lines as its input.
func feed(cmd *exec.Cmd, lines ...string) error {
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	return tools.Run(cmd)
}
