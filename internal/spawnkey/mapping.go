package spawnkey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/placement"
)

// MapBy returns all the keys about mapping as one value of --map-by, and the
// names of those keys, for a message.
func (p Place) MapBy() (mapBy, from string, err error) {
	unit, options, _ := strings.Cut(strings.ToLower(p.mapBy), ":")
	var names []string
	if p.mapBy != "" {
		names = append(names, "map_by")
	}
	if name, count, err := p.countPerUnit(); err != nil {
		return "", "", err
	} else if count != "" {
		switch n, perHost := strings.CutSuffix(strings.TrimPrefix(count, "ppr:"), ":node"); {
		case fillsHosts(unit):
			unit = count
		case perHost && unit != "ppr":
			options = strings.TrimPrefix(options+":ppn="+n, ":")
		default:
			return "", "", fmt.Errorf("the keys map_by and %s conflict, since %[1]s means map_by %.80q; give only one", name, count)
		}
		names = append(names, name)
	}
	mapBy = strings.TrimSuffix(cmp.Or(unit, "slot")+":"+options, ":")
	if p.cpusPerRank != "" {
		mapBy, names = mapBy+":pe="+p.cpusPerRank, append(names, "cpus_per_proc")
	}
	if p.noOversubscribe {
		mapBy, names = mapBy+":nooversubscribe", append(names, "nooversubscribe")
	}
	if p.cpuList != "" {
		mapBy, names = mapBy+":pe-list="+p.cpuList, append(names, "cpu-list")
	}
	if p.noLocal {
		mapBy, names = mapBy+":nolocal", append(names, "nolocal")
	}
	if option, ok := placement.RankBy(p.rankBy, mapBy); !ok {
		return "", "", fmt.Errorf("the key rank_by cannot be %.80q here; choose slot, node or fill", p.rankBy)
	} else if option != "" {
		mapBy, names = mapBy+":"+option, append(names, "rank_by")
	}
	// The key mapper is accepted where it asks for what is done anyway.
	if mapper := strings.ToLower(p.mapper); mapper != "" && mapper != "round_robin" && (mapper != "ppr" || !strings.HasPrefix(mapBy, "ppr:")) {
		return "", "", fmt.Errorf("the key mapper cannot be %.80q here; use map_by, or host with a count for each host", p.mapper)
	}
	return mapBy, strings.Join(names, " and "), nil
}

// countPerUnit returns the key that gives a number of ranks for each host or
// other unit, if one does, and its meaning as ppr:N:UNIT.
func (p Place) countPerUnit() (name, count string, err error) {
	var names []string
	if p.ppr != "" {
		// Open MPI 4 turns npernode and pernode into N:n.
		n, unit, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(p.ppr), "ppr:"), ":")
		name = "ppr"
		if unit == "n" {
			name, unit = "npernode", "node"
		}
		names, count = append(names, name), "ppr:"+n+":"+unit
	}
	if p.perNode != "" {
		names, count = append(names, "npernode"), "ppr:"+p.perNode+":node"
	}
	if p.onePerNode {
		names, count = append(names, "pernode"), "ppr:1:node"
	}
	if name = strings.Join(names, " and "); len(names) > 1 {
		err = fmt.Errorf("the keys %s conflict; give only one", name)
	}
	return name, count, err
}

func fillsHosts(unit string) bool { return slices.Contains([]string{"", "slot", "core"}, unit) }
