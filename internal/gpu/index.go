package gpu

import (
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// Mask returns the value of CUDA_VISIBLE_DEVICES that shows only devices, to a
// process whose CUDA_DEVICE_ORDER is order. It gives indices wherever they can
// mean no other GPU, since some programs, vLLM among them, parse nothing else.
func Mask(devices []Device, order string) string {
	var indices, ids []string
	// CUDA ends a list where its form changes.
	lacksUUID := slices.ContainsFunc(devices, func(d Device) bool { return !isUUID(d.ID) })
	for _, d := range devices {
		if d.index != "" && (d.alike || order == "PCI_BUS_ID" || lacksUUID) {
			indices = append(indices, d.index)
		}
		ids = append(ids, d.ID)
	}
	if len(indices) == len(devices) {
		return strings.Join(indices, ",")
	}
	return strings.Join(ids, ",")
}

// Renumber returns devices with the indices that they have in a later list. One that it lacks has none.
func Renumber(devices, now []Device) []Device {
	devices = slices.Clone(devices)
	for i, d := range devices {
		if at := slices.IndexFunc(now, func(e Device) bool { return e.Key() == d.Key() }); at >= 0 {
			devices[i] = now[at]
		} else if isUUID(d.ID) {
			devices[i].index = ""
		} else {
			devices[i] = Device{ID: "-1"} // which names none
		}
	}
	return devices
}

// number gives cards their indices. Like CUDA it counts only those that this
// process may use, whatever a container or a cgroup withholds.
func number(root fs.FS, cards []card) {
	if len(cards) == 0 || hasMIG(root, cards) || slices.ContainsFunc(cards, func(c card) bool { return c.Bus == "" }) {
		return
	}
	// The driver says "Unknown" of a GPU that it has yet to start.
	alike := len(cards) == 1 || !slices.ContainsFunc(cards, func(c card) bool {
		return c.Name != cards[0].Name || c.Name == "" || c.Name == "Unknown"
	})
	for i := range cards {
		cards[i].index, cards[i].alike = strconv.Itoa(i), alike
	}
}

// hasMIG reports whether any GPU is split. What CUDA counts then depends on the
// version of the driver.
func hasMIG(root fs.FS, cards []card) bool {
	instances, _ := fs.Glob(root, "proc/driver/nvidia/capabilities/gpu*/mig/gi*") // the pattern is valid
	return len(instances) > 0 || slices.ContainsFunc(cards, func(c card) bool { return c.split })
}
