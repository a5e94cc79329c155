package hostlist

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// A table is a Resolver that counts its look-ups.
type table struct {
	addrs   map[string]string
	lookups atomic.Int64
}

func (*table) NamesHead(name string) bool  { return name == "localhost" || name == "head" }
func (*table) Redirected(name string) bool { return name == "tunnel" }

func (t *table) Addrs(name string) (addrs []netip.Addr) {
	t.lookups.Add(1)
	for _, text := range strings.Fields(t.addrs[name] + " " + name) {
		if a, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func TestOtherNamesMatchOnlyWhenNothingIsInDoubt(t *testing.T) {
	addrs := map[string]string{
		"ash": "10.0.0.1", "ash.lab": "10.0.0.1", "www": "10.0.0.1", "tunnel": "10.0.0.1", "ash.far": "10.9.0.1",
		"vm1": "10.0.0.2", "vm2": "10.0.0.2", "fir": "10.0.0.3", "both": "10.0.0.1 10.0.0.3",
	}
	for _, test := range []struct{ file, list, want string }{
		{"ash.lab:2 elm.lab", "ASH,elm.lab.", "ash.lab:2 elm.lab:1"},
		{"w-0.fit.team.svc", "w-0.fit", "w-0.fit.team.svc:1"},
		{"ash:2 elm:3", "ash.lab,elm.lab", "ash:2 elm:3"},
		{"ash:8", "ash:1,ash.lab:2,www:3", "ash:6"},
		{"ash:8", "ash,ash.lab", "ash:2"},
		{"ash ash.lab", "ash.lab,ash", "ash.lab:1 ash:1"},
		{"ash", "ash.far", "ash.far?"},
		{"w.1.example w.2.example", "w.2,w.1.example", "w.2.example:1 w.1.example:1"},
		{"w.1.example w.2.example", "w", "w?"},
		{"w.1.example", "w.2.example", "w.2.example?"},
		{"w", "w.1.example,w.2.example", "w:1 w.2.example?"},
		{"10.0.0.1", "10.0", "10.0?"},
		{"ash:2 fir", "10.0.0.1", "ash:2"},
		{"10.0.0.1:2", "ash", "10.0.0.1:2"},
		{"ash fir", "both", "both?"},
		{"vm1 vm2", "10.0.0.2", "10.0.0.2?"},
		{"vm1,port=2201", "vm2", "vm2?"},
		{"ash", "tunnel", "tunnel?"},
		{"ash head:4", "localhost", "head:4"},
		{"ash localhost,port=2201", "head", "head?"},
	} {
		listed, err := Read(strings.NewReader(strings.NewReplacer(" ", "\n", ",", " ").Replace(test.file)))
		if err != nil {
			t.Fatal(err)
		}
		hosts, missing, err := Choose(test.list, NewIndex(listed, &table{addrs: addrs}))
		var got []string
		for _, h := range hosts {
			if slices.Contains(missing, h.Name) {
				got = append(got, h.Name+"?")
			} else {
				got = append(got, fmt.Sprint(h.Name, ":", h.Slots))
			}
		}
		if err != nil || strings.Join(got, " ") != test.want {
			t.Errorf("%s from %s gives %v, %v; want %s", test.list, test.file, got, err, test.want)
		}
	}
}

func TestLookUpsAreMadeOnlyWhereSpellingCannotTell(t *testing.T) {
	const n = 250
	for _, test := range []struct {
		listed, list string
		most         int64
	}{
		{"n[1-250]", "n[1-250]", 0},
		{"n[1-250].lab", "n[1-250]", 0},
		{"n[1-250],head", "localhost", 0},
		{"n[1-250]", "n[1-250].lab", 2},
		{"n[1-250]", "10.0.0.[1-250]", 2 * n},
	} {
		names := &table{addrs: make(map[string]string)}
		for i := 1; i <= n; i++ {
			names.addrs[fmt.Sprint("n", i)] = fmt.Sprint("10.0.0.", i)
		}
		listed, err := Parse(test.listed)
		if err != nil {
			t.Fatal(err)
		}
		_, missing, err := Choose(test.list, NewIndex(listed, names))
		if got := names.lookups.Load(); err != nil || missing != nil || got > test.most {
			t.Errorf("%s from %s takes %d look-ups, want %d at most; missing %v, %v", test.list, test.listed, got, test.most, missing, err)
		}
	}
}
