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
	chosen, _ := rankenv.Lookup(slices.Concat(p.env, j.ranks[0].app().Env), "GLOO_SOCKET_IFNAME") // as --iface sets it
	reply.Addrs, err = workingAddrs(chosen)
	return err
}

// workingAddrs returns the addresses of the interfaces that have a carrier, or only those of the chosen one, if others can reach it.
func workingAddrs(chosen string) ([]string, error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	addrs := addrTexts(all)
	interfaces, err := net.Interfaces()
	for _, i := range interfaces {
		works := i.Flags&net.FlagRunning != 0
		if works && i.Name != chosen {
			continue // each call below lists all addresses again, and a host may have hundreds
		}
		own, _ := i.Addrs() // it may have just gone
		if texts := addrTexts(own); !works {
			addrs = slices.DeleteFunc(addrs, func(a string) bool { return slices.Contains(texts, a) })
		} else if slices.ContainsFunc(own, isGlobal) {
			return texts, nil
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
