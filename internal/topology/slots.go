package topology

import (
	"fmt"
	"strings"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// A SlotError refuses one of a request's Slots.
type SlotError struct {
	Index int
	error
}

// resolve returns the CPUs that a rankfile's slot list names. Its numbers are
// logical, and count leaves: within the host, or within the socket before a
// colon. That socket holds until the next one or a semicolon, so "0:0,1" is two
// cores of socket 0.
func (h *Host) resolve(slots, leaf string) ([]int, error) {
	if slots == "" {
		return nil, nil
	}
	var cpus []int
	for group := range strings.SplitSeq(slots, ";") {
		scopes := [][]int{h.cpus}
		for item := range strings.SplitSeq(group, ",") {
			if before, after, ok := strings.Cut(item, ":"); ok {
				sockets, err := h.pick(slots, before, socket, h.cpus)
				if err != nil {
					return nil, err
				}
				scopes, item = nil, after
				for _, n := range sockets {
					scopes = append(scopes, h.parts[socket][n])
				}
			}
			for _, scope := range scopes {
				leaves, err := h.pick(slots, item, leaf, scope)
				if err != nil {
					return nil, err
				}
				cpus = union(cpus, h.cpusOf(leaf, leaves))
			}
		}
	}
	return cpus, nil
}

// pick returns the parts that an item of slots names, counting within scope.
func (h *Host) pick(slots, item, unit string, scope []int) ([]int, error) {
	parts := h.touching(unit, scope)
	if item == "*" {
		return parts, nil
	}
	numbers, err := cpulist.Parse(item)
	if err != nil || numbers == nil {
		return nil, fmt.Errorf("cannot read %q in the rankfile's slot=%s; write cores as 4,6 or 0-2, and a socket's as 1:0-2 or 1:*", item, slots)
	}
	for i, n := range numbers {
		if n >= len(parts) {
			asked := fmt.Sprintf("bind to slot=%s, which names %s %d where the last is %d", slots, noun(unit), n, len(parts)-1)
			return nil, h.refuse(asked, "a rankfile counts from 0 within the allowed CPUs")
		}
		numbers[i] = parts[n]
	}
	return numbers, nil
}
