// Package hwloc describes a host in the terms of hwloc, the library through which
// MPI libraries learn of its CPUs, caches and network cards.
//
// Left alone, each rank reads all that from sysfs, thousands of files on a large
// host. A [Tool] does so once, and makes a [Topology] for all ranks to load. It is
// hwloc's own lstopo, since only that knows what the rank would have found.
//
// A [Layout] tells ranks which of them share a socket, cache or NUMA node. It
// needs no tool.
package hwloc

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"sync"
)

// maxXML bounds a topology. A host of 256 CPUs needs about 200 kB.
const maxXML = 16 << 20

// A Topology is a host's description, and a file that holds the same.
type Topology struct{ XML, File string }

// A Runner runs a program to its end, and returns the start of its output.
// The error is nil whatever its exit status.
type Runner func(env []string, args ...string) (output string, err error)

// Discover makes the topology, in a new file of the given name.
func (t Tool) Discover(run Runner, env []string, file string) (Topology, error) {
	// MPICH wants every device. A rank that wants fewer drops the rest as it loads.
	output, err := run(env, t.Path, "--whole-io", "--of", "xml", file)
	if err != nil {
		return Topology{}, fmt.Errorf("%s: %w", t.Path, err)
	}
	if info, err := os.Stat(file); err == nil && info.Size() > maxXML {
		return Topology{}, fmt.Errorf("%s wrote %d bytes, over the limit of %d", t.Path, info.Size(), maxXML)
	}
	data, _ := os.ReadFile(file) // the tool's output says more than this error
	xml := string(data)
	if !strings.HasSuffix(strings.TrimSpace(xml), "</topology>") {
		first, _, _ := strings.Cut(output, "\n")
		return Topology{}, fmt.Errorf("%s wrote no whole topology, and printed %.200q", t.Path, first)
	}
	if err := t.check(xml, os.DirFS("/")); err != nil {
		return Topology{}, err
	}
	return Topology{xml, file}, nil
}

var xmlVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`<topology version="(\d+)\.`) })

// check refuses a topology that would serve a rank worse than its own discovery.
func (t Tool) check(xml string, root fs.FS) error {
	// Every hwloc 2 and 3 reads version 2. That of hwloc 1 has no number.
	if m := xmlVersion().FindStringSubmatch(xml); m == nil || m[1] != "2" && !t.Own {
		return fmt.Errorf("%s is not of hwloc 2, so the ranks may be unable to read its topology", t.Path)
	}
	for _, class := range []string{"sys/class/infiniband", "sys/class/net"} {
		devices, _ := fs.ReadDir(root, class) // a host may have none
		for _, d := range devices {
			// hwloc leaves out virtual devices, and those on USB.
			target, _ := fs.ReadLink(root, class+"/"+d.Name())
			if strings.Contains(target, "/pci") && !strings.Contains(target, "/usb") && !strings.Contains(xml, ` name="`+d.Name()+`"`) {
				return fmt.Errorf("%s does not find the network card %s", t.Path, d.Name())
			}
		}
	}
	return nil
}
