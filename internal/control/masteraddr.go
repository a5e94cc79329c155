package control

import (
	"net/netip"

	"github.com/golaunch/golaunch/internal/proto"
)

// masterAddr chooses MASTER_ADDR and MASTER_PORT, where rank 0 will listen.
// The name and the first reply are those of its host.
//
// The best address is one that is known to work: that by which the head reached
// rank 0's host or, if that is the head's own, by which another host saw the
// head. But the others must reach it too, so an address on a subnet that more
// of them share is better still.
func masterAddr(name string, first *proto.Prepared, replies map[int]*proto.Prepared) (addr string, port int) {
	if len(replies) == 1 {
		return "127.0.0.1", first.FreePort
	}
	addr, best := name, 0
	for _, text := range first.Addrs {
		own, err := netip.ParsePrefix(text)
		if err != nil || !own.Addr().IsGlobalUnicast() {
			continue
		}
		if score := scoreAddr(own, first, replies); score > best {
			addr, best = own.Addr().String(), score
		}
	}
	return addr, first.FreePort
}

// scoreAddr returns 0 for an address that other hosts would not reach.
func scoreAddr(own netip.Prefix, master *proto.Prepared, replies map[int]*proto.Prepared) int {
	neighbours, proven := 0, own.Addr().String() == master.LoginAddr
	for _, other := range replies {
		if other == master {
			continue
		}
		proven = proven || own.Addr().String() == other.ClientAddr
		near := false
		for _, text := range other.Addrs {
			theirs, _ := netip.ParsePrefix(text)
			if theirs.Addr() == own.Addr() {
				return 0 // every host has its own, like Docker's bridge
			}
			near = near || own.Contains(theirs.Addr())
		}
		if near {
			neighbours++
		}
	}
	score := 1 + 4*neighbours
	if proven {
		score += 2
	}
	if own.Addr().Is4() {
		score++
	}
	return score
}
