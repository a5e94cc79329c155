package gpu

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// readProc returns the GPUs that the driver lists and this process can use.
func readProc(root fs.FS) ([]card, error) {
	// Its entries are named by PCI address, so they come in that order.
	const dir = "proc/driver/nvidia/gpus"
	entries, err := fs.ReadDir(root, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list the GPUs: %w", err)
	}
	// After a boot there may be no device files until a CUDA program has this
	// helper make them.
	onDemand := !exists(root, "dev/nvidiactl") && exists(root, "usr/bin/nvidia-modprobe")

	var cards []card
	for _, entry := range entries {
		text, err := fs.ReadFile(root, dir+"/"+entry.Name()+"/information")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("cannot list the GPUs: %w", err)
		}
		facts := parseInformation(string(text))
		if facts["GPU Excluded"] == "Yes" || facts["Blacklisted"] == "Yes" {
			continue
		}
		if minor := facts["Device Minor"]; minor != "" && !onDemand && !usable(root, "dev/nvidia"+minor) {
			continue
		}
		id := facts["GPU UUID"]
		// The driver writes question marks for a GPU that it has yet to start.
		if !strings.HasPrefix(id, "GPU-") || strings.Contains(id, "?") {
			id = strconv.Itoa(len(cards))
		}
		cards = append(cards, card{Device: Device{ID: id, Name: facts["Model"], Bus: entry.Name()}})
	}
	return cards, nil
}

// parseInformation reads lines of the form "Name: value".
func parseInformation(text string) map[string]string {
	facts := make(map[string]string)
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, ":"); ok {
			facts[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return facts
}

func exists(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}

// usable reports whether CUDA would count the GPU with the named device file.
// The proc files list every GPU of the machine, but a container has device
// files only for its own, and Slurm forbids the others through a cgroup.
func usable(root fs.FS, name string) bool {
	info, err := fs.Stat(root, name)
	if err != nil {
		return false
	}
	// Opening the device would start the GPU, which takes seconds. access(2)
	// consults the cgroup too, and EPERM is its answer alone.
	return info.Mode()&fs.ModeCharDevice == 0 || !errors.Is(unix.Access("/"+name, unix.R_OK|unix.W_OK), unix.EPERM)
}
