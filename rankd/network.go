package rankd

import (
	"net"
	"os"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// describeNetwork adds what the head needs to choose torch's meeting point.
func (j *job) describeNetwork(p *plan, reply *proto.Prepared, manyHosts bool) (err error) {
	if j.hostIndex == 0 {
		if reply.FreePort, err = masterPort(j.starts); err != nil {
			return err
		}
	}
	if !manyHosts {
		return nil
	}
	if words := strings.Fields(os.Getenv("SSH_CONNECTION")); j.attempt.d.Remote && len(words) == 4 {
		reply.ClientAddr, reply.LoginAddr = words[0], words[2]
	}
	addrs, err := net.InterfaceAddrs()
	reply.Addrs = addrTexts(addrs)
	if err == nil && j.hostIndex == 0 { // of other hosts, even an idle bridge shows that its address is not one host's
		chosen, _ := rankenv.Lookup(slices.Concat(p.env, j.ranks[0].app().Env), "GLOO_SOCKET_IFNAME") // as --iface sets it
		reply.Addrs, err = working(reply.Addrs, strings.Split(chosen, ","))
	}
	return err
}

// working returns those of the host's addresses whose interfaces have a carrier, or only those of a chosen one that others can reach.
func working(addrs, chosen []string) ([]string, error) {
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		works := i.Flags&net.FlagRunning != 0
		if works && !slices.Contains(chosen, i.Name) {
			continue // each call below lists all addresses again, and a host may have hundreds
		}
		own, _ := i.Addrs() // it may have just gone
		if works && slices.ContainsFunc(own, isGlobal) {
			return addrTexts(own), nil
		}
		for _, a := range own {
			if at := slices.Index(addrs, a.String()); at >= 0 && !works {
				addrs = slices.Delete(addrs, at, at+1) // another interface may have it too
			}
		}
	}
	return addrs, err
}

func isGlobal(a net.Addr) bool {
	subnet, ok := a.(*net.IPNet)
	return ok && subnet.IP.IsGlobalUnicast()
}

func addrTexts(addrs []net.Addr) (texts []string) {
	for _, a := range addrs {
		texts = append(texts, a.String())
	}
	return texts
}
