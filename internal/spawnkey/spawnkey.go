// Package spawnkey reads the info keys of MPI_Comm_spawn, as any library spells them.
//
// A key that cannot be obeyed is an error if it says where ranks run, since the
// children would otherwise run elsewhere. Any other is left for a warning.
package spawnkey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Keys are what a spawn asks for one of its programs.
type Keys struct {
	Place
	Env     []string // NAME=VALUE
	NonMPI  bool     // the children will not call MPI_Init
	Ignored []Ignored
}

// A Place holds the values of the keys that say where ranks run.
type Place struct {
	Host, AddHost         string // host lists
	HostFile, AddHostFile string // paths, with commas between them
	BindTo                string

	mapBy, ppr, perNode, cpusPerRank, rankBy, mapper, cpuList string
	onePerNode, noOversubscribe, noLocal                      bool
}

// An Ignored is a key that has no effect.
type Ignored struct{ Key, Value, Advice string }

// AllowsAll reports whether it is soft=1:n, which starting all n ranks obeys.
// mpi4py's pools set that unasked.
func (k Ignored) AllowsAll(n int) bool { return k.Key == "soft" && k.Value == fmt.Sprint("1:", n) }

// aliases gives each key one name. Open MPI translates keys into PMIx's
// attributes, and version 5 also takes the names of their C macros.
var aliases = map[string]string{
	"hosts": "host", "pmix.host": "host", "pmix_host": "host",
	"machinefile": "hostfile", "pmix.hostfile": "hostfile", "pmix_hostfile": "hostfile",
	"add_host": "add-host", "pmix.addhost": "add-host", "pmix_add_host": "add-host",
	"add_hostfile": "add-hostfile", "pmix.addhostfile": "add-hostfile", "pmix_add_hostfile": "add-hostfile",
	"pmix.mapby": "map_by", "pmix_mapby": "map_by",
	"pmix.bindto": "bind_to", "pmix_bindto": "bind_to",
	"pmix.rankby": "rank_by", "pmix_rankby": "rank_by",
	"pmix.mapper": "mapper", "pmix_mapper": "mapper",
	"pmix.ppr": "ppr", "pmix_ppr": "ppr",
	"ppn": "npernode", "perhost": "npernode",
	"pmix.cpuperproc": "cpus_per_proc", "pmix_cpus_per_proc": "cpus_per_proc",
	"pmix.noover": "nooversubscribe", "pmix_no_oversubscribe": "nooversubscribe",
	"cpu_list": "cpu-list", "cpu_set": "cpu-list", "pmix.cpulist": "cpu-list", "pmix_cpu_list": "cpu-list",
	"pmix.nolocal": "nolocal", "pmix_no_procs_on_head": "nolocal",
	"pmix_envar":   "env",
	"pmix.nonpmi":  "ompi_non_mpi",
	"pmix.dispmap": "display_map",
	"pmix.stdin":   "ompi_stdin_target", "pmix_stdin_tgt": "ompi_stdin_target",
	"pmix.preloadbin": "ompi_preload_binary", "pmix_preload_bin": "ompi_preload_binary",
	"pmix.preloadfiles": "ompi_preload_files", "pmix_preload_files": "ompi_preload_files",
}

// split returns the name and the value of KEY=VALUE.
func split(pair string) (name, value string) {
	key, value, _ := strings.Cut(pair, "=")
	key = strings.ReplaceAll(strings.ToLower(key), "-", "_")
	return cmp.Or(aliases[key], key), value
}

// With returns k with the keys in info, each KEY=VALUE, which take precedence.
// A key with no value counts as absent.
func (k Keys) With(info []string) (Keys, error) {
	k.Env, k.Ignored = slices.Clip(k.Env), nil
	texts := map[string]*string{
		"host": &k.Host, "hostfile": &k.HostFile, "add-host": &k.AddHost, "add-hostfile": &k.AddHostFile,
		"map_by": &k.mapBy, "bind_to": &k.BindTo, "rank_by": &k.rankBy, "mapper": &k.mapper,
		"ppr": &k.ppr, "npernode": &k.perNode, "cpus_per_proc": &k.cpusPerRank, "cpu-list": &k.cpuList,
	}
	flags := map[string]*bool{"pernode": &k.onePerNode, "nooversubscribe": &k.noOversubscribe, "nolocal": &k.noLocal, "ompi_non_mpi": &k.NonMPI}
	given := make(map[string]bool)
	for _, pair := range info {
		name, value := split(pair)
		value = strings.TrimSpace(value)
		switch text := texts[name]; {
		case value == "":
		case text != nil && given[name] && *text != value:
			return k, fmt.Errorf("the key %s is both %.80q and %.80q; give it one value, or one for every program", name, *text, value)
		case text != nil:
			*text, given[name] = value, true
		case flags[name] != nil:
			*flags[name] = !isOff(value)
		case name == "ompi_stdin_target" && value == "none":
		case isOff(value) && (name == "display_map" || name == "ompi_preload_binary"):
		case name == "env":
			for line := range strings.Lines(value) {
				if strings.Index(line, "=") < 1 {
					return k, fmt.Errorf("the key env has the line %.80q; write each as NAME=VALUE", line)
				}
				k.Env = append(k.Env, strings.TrimSuffix(line, "\n"))
			}
		default:
			if err := k.decline(name, value); err != nil {
				return k, err
			}
		}
	}
	return k, nil
}

func isOff(value string) bool {
	return slices.Contains([]string{"0", "false", "no", "off"}, strings.ToLower(value))
}

// decline refuses a key that is not obeyed, or notes that it is ignored.
func (k *Keys) decline(name, value string) error {
	refuse := func(advice string) error { return fmt.Errorf("the key %s is not supported: %s", name, advice) }
	advice := "golaunch does not know it; check its spelling"
	switch name {
	case "slot_list", "binding":
		return refuse("use cpu-list or bind_to")
	case "membind":
		return refuse("golaunch sets no memory policy; start the program through numactl")
	case "rankfile", "npersocket":
		return refuse("use host with a count for each host, map_by and bind_to")
	case "arch":
		return refuse("golaunch does not choose hosts by architecture; name them with host or hostfile")
	case "pmix.colproc", "pmix.colnum.proc", "pmix.colnum.node":
		return refuse("name the hosts with host or hostfile")
	case "soft":
		advice = "all the ranks start, or none"
	case "file":
		advice = "golaunch reads no keys from a file; set each in the info object"
	case "ompi_preload_binary", "ompi_preload_files":
		advice = "golaunch copies no files to hosts; copy them first, or use a shared folder"
	case "display_map":
		advice = "the verbose log and the report give each rank's host"
	case "ompi_stdin_target":
		advice = "spawned ranks get no input"
	}
	k.Ignored = append(k.Ignored, Ignored{name, value, advice})
	return nil
}

// Files returns the paths of the host files that the keys in info name.
func Files(info []string) (paths []string) {
	for _, pair := range info {
		if name, value := split(pair); name == "hostfile" || name == "add-hostfile" {
			paths = append(paths, Paths(value)...)
		}
	}
	return paths
}

// Paths splits the value of a key that names host files.
func Paths(value string) (paths []string) {
	for path := range strings.SplitSeq(value, ",") {
		if path = strings.TrimSpace(path); path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}
