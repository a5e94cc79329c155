package control

import (
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

func TestRanksMeetAtAnAddressThatAllCanReach(t *testing.T) {
	for name, c := range map[string]struct {
		addrs         []string // of each host, rank 0's first
		login, client string   // rank 0's host as the head reached it, and as the others saw the head
		want          string
	}{
		"one host":                   {[]string{"10.0.0.1/24"}, "", "", "127.0.0.1"},
		"the address of the login":   {[]string{"10.0.0.1/24 10.1.0.1/24", "10.0.0.2/24 10.1.0.2/24"}, "10.1.0.1", "", "10.1.0.1"},
		"the head as others saw it":  {[]string{"10.0.0.1/24 10.1.0.1/24", "10.9.0.2/24"}, "", "10.1.0.1", "10.1.0.1"},
		"a shared subnet":            {[]string{"192.0.2.1/24 10.0.0.1/24", "10.0.0.2/24"}, "192.0.2.1", "", "10.0.0.1"},
		"the subnet that more share": {[]string{"10.1.0.1/24 10.0.0.1/24", "10.1.0.2/24 10.0.0.2/24", "10.0.0.3/24"}, "", "", "10.0.0.1"},
		"not a bridge on every host": {[]string{"172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.9.0.2/24"}, "", "", "10.0.0.1"},
		"IPv4 before IPv6":           {[]string{"fd00::1/64 10.0.0.1/24", "fd00::2/64 10.0.0.2/24"}, "", "", "10.0.0.1"},
		"IPv6 alone":                 {[]string{"fe80::1/64 fd00::1/64", "fe80::2/64 fd00::2/64"}, "", "", "fd00::1"},
		"the name as a last resort":  {[]string{"127.0.0.1/8 fe80::1/64 junk", "fe80::2/64 junk"}, "", "", "ash"},
	} {
		replies := make(map[int]*proto.Prepared)
		for i, addrs := range c.addrs {
			replies[i] = &proto.Prepared{Addrs: strings.Fields(addrs), ClientAddr: c.client}
		}
		replies[0].LoginAddr, replies[0].ClientAddr, replies[0].FreePort = c.login, "", 4321
		if addr, port := masterAddr("ash", replies[0], replies); addr != c.want || port != 4321 {
			t.Errorf("%s: they meet at %s, port %d; want %s, port 4321", name, addr, port, c.want)
		}
	}
}
