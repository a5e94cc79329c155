//go:build linux

// Bench times golaunch beside MPICH's mpiexec (Hydra) and Open MPI's mpirun.
//
//	go run ./test/bench [-rows REGEXP] [-runs N] [-chart FILE.svg]
//
// The launchers take turns, so that a change in the machine's load falls on
// all alike. A ratio is the peer's median over golaunch's: above 1, golaunch
// is faster. The rows that use SSH need root, for the cluster.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/golaunch/golaunch/test/internal/cluster"
	"github.com/golaunch/golaunch/test/internal/simulation"
	"github.com/golaunch/golaunch/test/internal/tools"
)

func main() {
	cluster.Init()
	simulation.Init()
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	pattern := flag.String("rows", "", "run only the rows whose name matches this `regexp`")
	runs := flag.Int("runs", 11, "timed runs of each launcher in each row")
	file := flag.String("chart", "", "in place of the rows, draw launch time against hosts in this SVG `file`")
	flag.Parse()
	if flag.NArg() > 0 || *runs < 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*pattern, *runs, *file); err != nil {
		log.Fatal(err)
	}
}

func run(pattern string, runs int, chartFile string) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !wanted.MatchString(r.name) })
	extra := slices.DeleteFunc(slices.Clone(figures), func(f figure) bool { return !wanted.MatchString(f.name) })
	if len(chosen)+len(extra) == 0 {
		return fmt.Errorf("no row matches %q", pattern)
	}
	if !cluster.Inside() {
		if err := tools.DownloadModules(); err != nil {
			return err
		}
	}
	s, err := newSite()
	if err != nil {
		return err
	}
	defer s.close()
	ours, err := buildGolaunch(s.dir)
	if err != nil {
		return err
	}
	if chartFile != "" {
		return chart(s, ours, runs, chartFile)
	}
	if err := compare(s, ours, chosen, runs); err != nil {
		return err
	}
	for _, f := range extra {
		if s.cluster == nil {
			log.Printf("skipping %s, which needs a cluster: %v", f.name, s.whyNoCluster)
			continue
		}
		result, err := f.measure(s, ours, runs)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		fmt.Printf("%s: %s\n", f.name, result)
	}
	return nil
}

// compare prints the table of the chosen rows.
func compare(s *site, ours launcher, chosen []row, runs int) error {
	if len(chosen) == 0 {
		return nil
	}
	installed := findPeers()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "median of %d\t%s", runs, ours.name)
	for _, peer := range installed {
		fmt.Fprintf(table, "\t%s\tratio", peer.name)
	}
	fmt.Fprintln(table)
	defer table.Flush() // the rows so far are worth having after an error too

	for _, r := range chosen {
		if r.hosts > 0 && s.cluster == nil {
			log.Printf("skipping %s, which needs a cluster: %v", r.name, s.whyNoCluster)
			continue
		}
		rivals := slices.DeleteFunc(slices.Clone(installed), func(peer launcher) bool { return !r.admits(peer) })
		if r.library != nil && len(rivals) == 0 {
			log.Printf("skipping %s, which needs %s; test/run installs it", r.name, r.library.File)
			continue
		}
		log.Printf("running %s", r.name)
		times, err := r.measure(s, append([]launcher{ours}, rivals...), runs)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		fmt.Fprintf(table, "%s\t%s", r.name, milliseconds(times[0]))
		theirs := times[1:]
		for _, peer := range installed {
			if !r.admits(peer) {
				fmt.Fprint(table, "\t-\t-")
				continue
			}
			fmt.Fprintf(table, "\t%s\t%.2f", milliseconds(theirs[0]), theirs[0].Seconds()/times[0].Seconds())
			theirs = theirs[1:]
		}
		fmt.Fprintln(table)
	}
	return nil
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
