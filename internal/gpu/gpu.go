// Package gpu finds a host's NVIDIA GPUs, and the errors that they raise.
//
// The ordinary build reads the driver's proc files and sysfs, which needs no
// library and wakes no GPU. The build with the tag nvml asks NVML, and so also
// knows of MIG devices and Xid errors. It is opt-in because it needs cgo, and
// the binary that results no longer runs on just any host.
package gpu

import (
	"io/fs"
	"strings"

	"github.com/golaunch/golaunch/internal/topology/cpulist"
)

// A Device is a GPU, or a MIG device within one.
type Device struct {
	ID   string // what CUDA_VISIBLE_DEVICES may call it: the UUID where known, or else an index
	Name string // the model; empty if unknown
	Bus  string // the PCI address as sysfs writes it; empty if unknown
	CPUs []int  // the nearest CPUs; nil if unknown

	index string // in order of PCI address; empty if CUDA may count otherwise
	alike bool   // the host's GPUs are one model, so that CUDA has no other order
}

// Key returns a name for d that lasts when the driver starts it, and learns its UUID.
func (d Device) Key() string {
	if d.Bus == "" || strings.HasPrefix(d.ID, "MIG-") {
		return d.ID
	}
	return d.Bus
}

// A card is a physical GPU.
type card struct {
	Device
	split     bool // MIG is on, so that only its instances can be used
	instances []instance
}

// An instance is a MIG device.
type instance struct {
	Device
	gpuInstance, computeInstance int
}

// devices returns what programs can use of c.
func (c card) devices() []Device {
	if !c.split {
		return []Device{c.Device}
	}
	var devices []Device
	for _, in := range c.instances {
		devices = append(devices, in.Device)
	}
	return devices
}

// List returns the GPUs of the machine whose proc, sys and dev are in root, in
// order of PCI address. If masked, visible is the value of CUDA_VISIBLE_DEVICES,
// which chooses and orders them. A machine with no driver has none.
func List(root fs.FS, visible string, masked bool) ([]Device, error) {
	cards, knowsMIG, err := discover(root)
	if err != nil {
		return nil, err
	}
	return choose(root, cards, visible, masked, knowsMIG), nil
}

// choose returns the devices of cards that are visible, with their nearest CPUs.
func choose(root fs.FS, cards []card, visible string, masked, knowsMIG bool) []Device {
	number(root, cards)
	var devices []Device
	if masked {
		devices = mask(cards, visible, knowsMIG)
	} else {
		for _, c := range cards {
			devices = append(devices, c.devices()...)
		}
	}
	for i, d := range devices {
		if d.Bus != "" {
			// A GPU of unknown position is still of use to ranks that are not bound near it.
			devices[i].CPUs, _ = cpulist.ReadFile(root, "sys/bus/pci/devices/"+d.Bus+"/local_cpulist")
		}
	}
	return devices
}
