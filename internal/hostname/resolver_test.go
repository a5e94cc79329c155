package hostname

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/hostlist"
)

const etcHosts = `127.0.0.1 localhost vm # forwarded
127.0.1.1	HEAD.lab.test head
127.0.0.2 container
10.0.0.254 gateway either
10.0.0.1 node1 either
nonsense node2
#10.0.0.254 node3`

// newResolver is on a host with that file and no ssh config, and counts its
// questions to a name server that knows two names.
func newResolver(t *testing.T) (r *Resolver, asked *int) {
	t.Setenv("PATH", t.TempDir())
	r, asked = New(), new(int)
	t.Cleanup(r.Close)
	own := netip.MustParseAddr("10.0.0.254")
	r.Head = "head"
	r.own = func() map[netip.Addr]bool {
		return map[netip.Addr]bool{own: true, netip.MustParseAddr("127.0.0.1"): true}
	}
	r.hostsFile = func() map[string][]netip.Addr { return parseHostsFile(etcHosts) }
	r.lookup = func(_ context.Context, _, name string) ([]netip.Addr, error) {
		*asked++
		if a, ok := map[string]netip.Addr{"head.dns.test": own, "head.far.test": own.Prev()}[name]; ok {
			return []netip.Addr{a}, nil
		}
		return nil, &net.DNSError{IsNotFound: true}
	}
	return r, asked
}

func TestAliasesOfTheHeadHaveNoAddressButItsOwn(t *testing.T) {
	for name, want := range map[string][2]bool{ // by SSH, and by another transport
		"head.lab.test": {true, true}, "Gateway": {true, true}, "head.dns.test": {true, true}, "vm": {true, false},
		"head.far.test": {}, "head.none.test": {}, "container": {}, "either": {}, "node1": {}, "node2": {}, "node3": {},
	} {
		r, _ := newResolver(t)
		h := hostlist.Host{Name: name}
		if got := [2]bool{r.IsHeadAlias(h, true), r.IsHeadAlias(h, false)}; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
		if r.IsHeadAlias(hostlist.Host{Name: name, Port: 22}, true) || r.IsHeadAlias(hostlist.Host{Name: name, User: "kim"}, true) {
			t.Errorf("%s needs no login with a port or a user", name)
		}
	}
}

func TestSlurmsNameIsTheHeadsUnlessItLeadsElsewhere(t *testing.T) {
	for node, want := range map[string]bool{"c1": true, "gateway": true, "node1": false} {
		t.Setenv("SLURMD_NODENAME", node)
		if r, _ := newResolver(t); r.NamesHead(node) != want || r.NamesHead("c2") {
			t.Errorf("that %s alone is the head should be %v", node, want)
		}
	}
}

func TestLongListsCostNoMoreLookUps(t *testing.T) {
	for pattern, most := range map[string]int{"n%d": 0, "head%d.dns.test": 0, "head.%d.test": maxGuesses} {
		r, asked := newResolver(t)
		for i := range 100 {
			r.NamesHead(fmt.Sprintf(pattern, i))
		}
		if *asked > most {
			t.Errorf("names like %s take %d look-ups, want %d at most", pattern, *asked, most)
		}
	}
}

func TestNameServerThatNeverAnswersIsAskedOnce(t *testing.T) {
	r, asked := newResolver(t)
	r.deadline = time.Now
	r.lookup = func(ctx context.Context, _, _ string) ([]netip.Addr, error) {
		*asked++
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if got := append(r.Addrs("ash"), r.Addrs("elm")...); got != nil || *asked != 1 {
		t.Errorf("got %v after %d look-ups", got, *asked)
	}
	if r.Addrs("node1") == nil {
		t.Error("/etc/hosts is no longer read")
	}
}
