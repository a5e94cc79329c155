//go:build nvml

package gpu

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// library is shared, because loading it writes to go-nvml's package variables
// under a lock that belongs to the instance.
var library = sync.OnceValue(func() nvml.Interface { return &guarded{Interface: nvml.New()} })

// guarded makes the library safe for concurrent use. go-nvml's LookupSymbol
// reads, with no lock, the count of users that Init and Shutdown change.
type guarded struct {
	nvml.Interface
	mu sync.Mutex
}

func (g *guarded) Init() nvml.Return {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.Interface.Init()
}

func (g *guarded) Shutdown() nvml.Return {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.Interface.Shutdown()
}

func (g *guarded) Extensions() nvml.ExtendedInterface { return g }

func (g *guarded) LookupSymbol(name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.Interface.Extensions().LookupSymbol(name)
}

func discover(root fs.FS) (cards []card, knowsMIG bool, err error) {
	return discoverWith(library(), root)
}

func discoverWith(lib nvml.Interface, root fs.FS) (cards []card, knowsMIG bool, err error) {
	// After a failed Init any other call kills the process, for want of its
	// symbol. The driver may still be there, with the library absent or of
	// another version.
	if lib.Init() != nvml.SUCCESS {
		cards, err = readProc(root)
		return cards, false, err
	}
	defer func() { _ = lib.Shutdown() }()

	handles, err := openAll(lib)
	if err != nil {
		return nil, true, err
	}
	for _, handle := range handles {
		c, err := describe(lib, handle)
		if err != nil {
			return nil, true, err
		}
		cards = append(cards, c)
	}
	slices.SortStableFunc(cards, func(a, b card) int { return strings.Compare(a.Bus, b.Bus) })
	return cards, true, nil
}

// openAll returns the GPUs that this process may use. If one is broken, it
// returns the others and an error.
func openAll(lib nvml.Interface) (handles []nvml.Device, err error) {
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, failed("count the GPUs", ret)
	}
	for i := range count {
		switch handle, ret := lib.DeviceGetHandleByIndex(i); ret {
		case nvml.SUCCESS:
			handles = append(handles, handle)
		case nvml.ERROR_NO_PERMISSION: // another job's, which CUDA does not count either
		default:
			err = failed(fmt.Sprintf("open GPU %d", i), ret)
		}
	}
	return handles, err
}

func describe(lib nvml.Interface, handle nvml.Device) (card, error) {
	id, ret := handle.GetUUID()
	if ret != nvml.SUCCESS {
		return card{}, failed("read the UUID of a GPU", ret)
	}
	c := card{Device: Device{ID: id}}
	c.Name, _ = handle.GetName()
	if pci, ret := handle.GetPciInfo(); ret == nvml.SUCCESS && pci.BusId[0]|pci.BusIdLegacy[0] != 0 {
		// NVML's own text is padded and cased unlike sysfs's. A GPU is function 0.
		c.Bus = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}

	// Drivers before R450 lack the calls for MIG.
	if lib.Extensions().LookupSymbol("nvmlDeviceGetMigMode") != nil {
		return c, nil
	}
	if mode, _, ret := handle.GetMigMode(); ret != nvml.SUCCESS || mode != nvml.DEVICE_MIG_ENABLE {
		return c, nil
	}
	c.split = true
	var err error
	c.instances, err = describeInstances(handle, c.Device)
	return c, err
}

func describeInstances(handle nvml.Device, parent Device) ([]instance, error) {
	count, ret := handle.GetMaxMigDeviceCount()
	if ret != nvml.SUCCESS {
		return nil, failed("count the MIG devices of "+parent.ID, ret)
	}
	var instances []instance
	for i := range count {
		mig, ret := handle.GetMigDeviceHandleByIndex(i)
		if ret == nvml.ERROR_NOT_FOUND || ret == nvml.ERROR_NO_PERMISSION {
			continue
		}
		in := instance{Device: parent}
		if ret == nvml.SUCCESS {
			in.ID, ret = mig.GetUUID()
		}
		if ret != nvml.SUCCESS {
			return nil, failed(fmt.Sprintf("open MIG device %d of %s", i, parent.ID), ret)
		}
		if name, ret := mig.GetName(); ret == nvml.SUCCESS {
			in.Name = name
		}
		in.gpuInstance, _ = mig.GetGpuInstanceId()
		in.computeInstance, _ = mig.GetComputeInstanceId()
		instances = append(instances, in)
	}
	return instances, nil
}

func failed(what string, ret nvml.Return) error {
	// The text comes from the library, so it must be fetched before Shutdown.
	return fmt.Errorf("NVML cannot %s: %s; check nvidia-smi there", what, ret.Error())
}
