package launcher

import (
	"io"

	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/hostname"
)

// A Host is a machine on which ranks can run.
type Host struct {
	// Name is a host name, an address or an alias from the user's ssh config.
	// The caller's own host needs no SSH, unless User or Port is set.
	Name string

	// User and Port, if set, override the ssh config.
	User string
	Port int

	// Slots is how many ranks the host takes before the next is used.
	// Zero means one.
	Slots int

	// MaxSlots, if set, is the most ranks that the host may be given.
	MaxSlots int
}

// ParseHosts parses a list such as "node1:2,kim@node2,gpu[01-16]:8", where
// the number after a colon is a host's slots. The slots of a repeated host add
// up, and a host with none is left out.
func ParseHosts(list string) ([]Host, error) {
	hosts, _, err := ChooseHosts(list, nil)
	return hosts, err
}

// ChooseHosts parses a list as [ParseHosts] does, and completes its hosts from
// those of a host file or an [Allocation]: each gets its login, its MaxSlots and,
// if the list gives no count, its slots. Hosts that from lacks stay as the list
// has them, and their names are also returned in missing. The command refuses
// those with a host file, and with an allocation it reaches them over SSH.
//
// A name also matches its short or long form, or a name with its address, if
// only one host of from does. For that a name server may be asked, briefly.
func ChooseHosts(list string, from []Host) (hosts []Host, missing []string, err error) {
	names := hostname.New()
	defer names.Close()
	chosen, missing, err := hostlist.Choose(list, hostlist.NewIndex(internalHosts(from), names))
	if err != nil {
		return nil, nil, err
	}
	return publicHosts(chosen), missing, nil
}

// ReadHostFile reads a host file in the form of Open MPI or of MPICH, with
// lines such as "node1 slots=4" or "node1:4".
func ReadHostFile(path string) ([]Host, error) {
	var hosts []hostlist.Host
	err := hostlist.ReadFile("host file", path, func(r io.Reader) (err error) {
		hosts, err = hostlist.Read(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return publicHosts(hosts), nil
}

// ReadRankFile reads an Open MPI rankfile, with lines such as
// "rank 0=node1 slot=0:0-3", and returns a pin for each rank in order.
// If hosts is not empty, the file may name no others, and +n0 is the first.
// Names are matched as by [ChooseHosts].
func ReadRankFile(path string, hosts []Host) ([]Pin, error) {
	names := hostname.New()
	defer names.Close()
	var pins []Pin
	err := hostlist.ReadFile("rankfile", path, func(r io.Reader) error {
		lines, err := hostlist.ReadRanks(r, hostlist.NewIndex(internalHosts(hosts), names))
		for _, p := range lines {
			pins = append(pins, Pin{Host: Host(p.Host), CPUs: p.CPUs})
		}
		return err
	})
	return pins, err
}

func internalHosts(hosts []Host) []hostlist.Host {
	list := make([]hostlist.Host, len(hosts))
	for i, h := range hosts {
		list[i] = hostlist.Host(h)
	}
	return list
}

func publicHosts(list []hostlist.Host) []Host {
	hosts := make([]Host, len(list))
	for i, h := range list {
		hosts[i] = Host(h)
	}
	return hosts
}
