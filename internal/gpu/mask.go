package gpu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// mask returns the devices that a value of CUDA_VISIBLE_DEVICES shows. As in
// CUDA, the list ends at the first entry that names no device, so that "" and
// "-1" hide all, and a device that is named twice spoils the whole list. The
// first entry decides whether all are indices or all are UUIDs.
func mask(cards []card, visible string, knowsMIG bool) []Device {
	if len(cards) == 0 {
		return nil
	}
	var devices []Device
	for entry := range strings.SplitSeq(visible, ",") {
		var found []Device
		switch {
		case !isUUID(visible):
			found = byIndex(cards, entry)
		case strings.HasPrefix(entry, "GPU-") && entry != "GPU-":
			found = byUUID(cards, entry)
		case strings.HasPrefix(entry, "MIG-") && knowsMIG:
			found = byMIG(cards, entry)
		case strings.HasPrefix(entry, "MIG-"):
			found = onTrust(cards, entry)
		}
		if len(found) != 1 {
			break
		}
		if slices.ContainsFunc(devices, func(d Device) bool { return d.ID == found[0].ID }) {
			return nil
		}
		devices = append(devices, found[0])
	}
	return devices
}

// first returns what CUDA uses when c is named as a whole: with MIG, its first
// instance.
func (c card) first() []Device {
	devices := c.devices()
	return devices[:min(len(devices), 1)]
}

func byIndex(cards []card, entry string) []Device {
	var n int // CUDA ignores what follows the digits
	if _, err := fmt.Sscanf(entry, "%d", &n); err != nil || n < 0 || n >= len(cards) {
		return nil
	}
	// CUDA counts the fastest GPU first, and equals by PCI address. With mixed
	// models we cannot tell which it means, and a wrong guess would hand out
	// somebody else's GPU. The index itself is always right.
	if slices.ContainsFunc(cards, func(c card) bool { return c.Name != cards[0].Name }) {
		return []Device{{ID: strconv.Itoa(n)}}
	}
	return cards[n].first()
}

// byUUID returns a device for each GPU whose UUID starts with prefix.
func byUUID(cards []card, prefix string) []Device {
	var found []Device
	for _, c := range cards {
		if abbreviates(prefix, c.ID) {
			found = append(found, c.first()...)
		}
	}
	if found == nil && slices.ContainsFunc(cards, func(c card) bool { return !strings.HasPrefix(c.ID, "GPU-") }) {
		return []Device{{ID: prefix}} // it may be a GPU whose UUID we lack
	}
	return found
}

// byMIG returns the MIG devices that entry names: by a UUID of their own, or
// in the form of drivers before R470, "MIG-GPU-UUID/1/0".
func byMIG(cards []card, entry string) []Device {
	var found []Device
	for _, c := range cards {
		for _, in := range c.instances {
			old := fmt.Sprintf("MIG-%s/%d/%d", c.ID, in.gpuInstance, in.computeInstance)
			if !strings.Contains(entry, "/") && abbreviates(entry, in.ID) || strings.EqualFold(old, entry) {
				found = append(found, in.Device)
			}
		}
	}
	return found
}

// onTrust returns a MIG device that we cannot look up, for CUDA to judge.
func onTrust(cards []card, entry string) []Device {
	for _, c := range cards {
		if len(cards) == 1 || hasPrefixFold(entry, "MIG-"+c.ID+"/") {
			return []Device{{ID: entry, Name: c.Name, Bus: c.Bus}}
		}
	}
	return []Device{{ID: entry}}
}

func isUUID(id string) bool { return strings.HasPrefix(id, "GPU-") || strings.HasPrefix(id, "MIG-") }

// abbreviates reports whether entry is the start of uuid. CUDA skips dashes, and
// reads no further than the 32 digits, so a carriage return may follow those.
func abbreviates(entry, uuid string) bool {
	const length = len("GPU") + 32
	entry, uuid = strings.ReplaceAll(entry, "-", ""), strings.ReplaceAll(uuid, "-", "")
	return hasPrefixFold(uuid, entry[:min(len(entry), length)])
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
