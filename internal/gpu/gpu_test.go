package gpu

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func busOf(n int) string { return fmt.Sprintf("0000:%02x:00.0", 0x1a+n) }

func informationOf(n int) string { return "proc/driver/nvidia/gpus/" + busOf(n) + "/information" }

// machine returns the files of a host with a GPU for each UUID. Two GPUs share
// each set of four CPUs, and the minor numbers run against the bus.
func machine(uuids ...string) fstest.MapFS {
	root := fstest.MapFS{"dev/nvidiactl": {}}
	for n, uuid := range uuids {
		minor := len(uuids) - 1 - n
		root[informationOf(n)] = &fstest.MapFile{Data: fmt.Appendf(nil,
			"Model: \t\t Test X1\nIRQ:   \t\t 77\nGPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n",
			uuid, busOf(n), minor)}
		root[fmt.Sprint("dev/nvidia", minor)] = &fstest.MapFile{}
		root["sys/bus/pci/devices/"+busOf(n)+"/local_cpulist"] = &fstest.MapFile{Data: fmt.Appendf(nil, "%d-%d\n", n/2*4, n/2*4+3)}
	}
	return root
}

func fourGPUs() fstest.MapFS { return machine("GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44") }

func edit(root fstest.MapFS, n int, old, new string) {
	file := root[informationOf(n)]
	file.Data = []byte(strings.Replace(string(file.Data), old, new, 1))
}

func ids(devices []Device) string {
	var all []string
	for _, d := range devices {
		all = append(all, d.ID)
	}
	return strings.Join(all, " ")
}

// fromProc is List as the static build does it, whatever GPUs this machine has.
func fromProc(t *testing.T, root fstest.MapFS, visible string, masked bool) []Device {
	t.Helper()
	cards, err := readProc(root)
	if err != nil {
		t.Fatal(err)
	}
	return choose(root, cards, visible, masked, false)
}

func TestGPUsComeInBusOrderWithTheirNearestCPUs(t *testing.T) {
	root := machine("GPU-c", "GPU-b", "GPU-a")
	delete(root, "sys/bus/pci/devices/"+busOf(1)+"/local_cpulist")
	want := []Device{
		{"GPU-c", "Test X1", "0000:1a:00.0", []int{0, 1, 2, 3}, "0", true},
		{"GPU-b", "Test X1", "0000:1b:00.0", nil, "1", true},
		{"GPU-a", "Test X1", "0000:1c:00.0", []int{4, 5, 6, 7}, "2", true},
	}
	if got := fromProc(t, root, "", false); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHostWithNoDriverHasNoGPUs(t *testing.T) {
	for _, visible := range []string{"", "0", "GPU-aa", "MIG-aa"} {
		if got := fromProc(t, fstest.MapFS{}, visible, visible != ""); got != nil {
			t.Errorf("with mask %q, got %v", visible, got)
		}
	}
}

// In the nvml build, this loads the real library or fails to.
func TestThisMachineCanBeListedAndWatched(t *testing.T) {
	if got, err := List(fstest.MapFS{}, "", true); got != nil || err != nil {
		t.Errorf("an empty mask gives %v, %v", got, err)
	}
	w := Watch()
	w.Errors(time.Time{})
	w.Close()
	w.Close()
	w.Errors(time.Time{})
}

func TestOnlyUsableGPUsAreCounted(t *testing.T) {
	noDevices := func(root fstest.MapFS) {
		for _, name := range []string{"ctl", "0", "1", "2", "3"} {
			delete(root, "dev/nvidia"+name)
		}
	}
	for _, tt := range []struct {
		name   string
		change func(fstest.MapFS)
		want   string
	}{
		{"container with some", func(r fstest.MapFS) { delete(r, "dev/nvidia3"); delete(r, "dev/nvidia1") }, "GPU-aa22 GPU-cc44"},
		{"container with none", noDevices, ""},
		{"fresh boot", func(r fstest.MapFS) { noDevices(r); r["usr/bin/nvidia-modprobe"] = &fstest.MapFile{} }, "GPU-aa11 GPU-aa22 GPU-bb33 GPU-cc44"},
		{"excluded", func(r fstest.MapFS) { edit(r, 0, "\t No", "\t Yes") }, "GPU-aa22 GPU-bb33 GPU-cc44"},
		{"no UUID line", func(r fstest.MapFS) { edit(r, 1, "GPU UUID", "Other") }, "GPU-aa11 1 GPU-bb33 GPU-cc44"},
		{"not yet started", func(r fstest.MapFS) { delete(r, "dev/nvidia3"); edit(r, 2, "bb33", "????") }, "GPU-aa22 1 GPU-cc44"},
	} {
		root := fourGPUs()
		tt.change(root)
		if got := ids(fromProc(t, root, "", false)); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
		first, _, _ := strings.Cut(tt.want, " ")
		if got := ids(fromProc(t, root, "0", true)); got != first {
			t.Errorf("%s: index 0 is %q, want %q", tt.name, got, first)
		}
	}
}

func TestInheritedMaskFollowsCUDA(t *testing.T) {
	for visible, want := range map[string]string{
		"":                     "",
		"-1":                   "",
		"none":                 "",
		"3,0":                  "GPU-cc44 GPU-aa11",
		" 1, 2,":               "GPU-aa22 GPU-bb33",
		"0,2,-1,1":             "GPU-aa11 GPU-bb33",
		"0,4,1":                "GPU-aa11",
		"0,,1":                 "GPU-aa11",
		"1,0,1":                "",
		"GPU-bb33,GPU-AA1":     "GPU-bb33 GPU-aa11",
		"GPU-c,GPU-aa,GPU-b":   "GPU-cc44",
		"GPU-dd,0":             "",
		"2,GPU-c":              "GPU-bb33",
		"GPU-c,2":              "GPU-cc44",
		"GPU-c, GPU-b":         "GPU-cc44",
		"GPU--b-b":             "GPU-bb33",
		"GPU-bx":               "",
		"2;3":                  "GPU-bb33",
		"1,2\r":                "GPU-aa22 GPU-bb33",
		"MIG-1234,MIG-5678":    "MIG-1234 MIG-5678",
		"MIG-GPU-bb33/1/0":     "MIG-GPU-bb33/1/0",
		"99999999999999999999": "",
	} {
		if got := ids(fromProc(t, fourGPUs(), visible, true)); got != want {
			t.Errorf("mask %q gives %q, want %q", visible, got, want)
		}
	}
}

func TestTextMayFollowAWholeUUID(t *testing.T) {
	const uuid = "GPU-124faa9d-0bde-4739-01cc-256954c1ae04"
	for visible, want := range map[string]string{uuid + "\r": uuid, uuid[:8] + "\r": "", "GPU-": ""} {
		if got := ids(fromProc(t, machine(uuid), visible, true)); got != want {
			t.Errorf("mask %q gives %q, want %q", visible, got, want)
		}
	}
}

func TestOldNameOfAMIGDeviceIsReadToItsEnd(t *testing.T) {
	c := card{Device: Device{ID: "GPU-124faa9d-0bde-4739-01cc-256954c1ae04"}, split: true}
	for i := range 2 {
		c.instances = append(c.instances, instance{Device: Device{ID: fmt.Sprintf("MIG-%s/%d/0", c.ID, i)}, gpuInstance: i})
	}
	if want := c.instances[1].ID; ids(mask([]card{c}, want, true)) != want {
		t.Errorf("%s is not found", want)
	}
}

func TestMIGDeviceIsLocatedOnlyWhereItsGPUIsCertain(t *testing.T) {
	got := fromProc(t, fourGPUs(), "MIG-GPU-bb33/1/0,MIG-1234", true)
	if cpus := fmt.Sprint(got[0].CPUs, got[1].CPUs); cpus != "[4 5 6 7] []" {
		t.Errorf("nearest CPUs are %s", cpus)
	}
}

func TestIndicesOfMixedModelsAreLeftToCUDA(t *testing.T) {
	root := fourGPUs()
	edit(root, 3, "X1", "X9")
	if got, want := fromProc(t, root, "1,0", true), []Device{{ID: "1"}, {ID: "0"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMaskHasIndicesWhereTheyCanMeanNoOtherGPU(t *testing.T) {
	const uuids = "GPU-aa11,GPU-aa22,GPU-bb33,GPU-cc44"
	same := func(fstest.MapFS) {}
	mixed := func(r fstest.MapFS) { edit(r, 3, "X1", "X9") }
	split := func(r fstest.MapFS) { r["proc/driver/nvidia/capabilities/gpu1/mig/gi2/access"] = &fstest.MapFile{} }
	for _, tt := range []struct {
		name                 string
		change               func(fstest.MapFS)
		visible, order, want string
	}{
		{"one model", same, "", "", "0,1,2,3"},
		{"one model, fastest first", same, "", "FASTEST_FIRST", "0,1,2,3"},
		{"inherited indices", same, "3,1", "", "3,1"},
		{"inherited UUIDs", same, "GPU-bb,GPU-aa1", "", "2,0"},
		{"inherited MIG device", same, "GPU-aa2,MIG-1234", "", "GPU-aa22,MIG-1234"},
		{"one not yet started", func(r fstest.MapFS) { edit(r, 2, "bb33", "????"); edit(r, 2, "Test X1", "Unknown") }, "", "", "0,1,2,3"},
		{"some withheld", func(r fstest.MapFS) { delete(r, "dev/nvidia3"); delete(r, "dev/nvidia1") }, "GPU-cc", "", "1"},
		{"the other model withheld", func(r fstest.MapFS) { mixed(r); delete(r, "dev/nvidia0") }, "", "", "0,1,2"},
		{"mixed", mixed, "", "", uuids},
		{"mixed, in bus order", mixed, "", "PCI_BUS_ID", "0,1,2,3"},
		{"mixed, with one model inherited", mixed, "GPU-aa1,GPU-aa2", "", "GPU-aa11,GPU-aa22"},
		{"mixed, with inherited indices", mixed, "2,0", "", "2,0"},
		{"unknown models", func(r fstest.MapFS) {
			for n := range 4 {
				edit(r, n, "Test X1", "Unknown")
			}
		}, "", "", uuids},
		{"MIG", split, "", "PCI_BUS_ID", uuids},
	} {
		root := fourGPUs()
		tt.change(root)
		if got := Mask(fromProc(t, root, tt.visible, tt.visible != ""), tt.order); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestUUIDThatTheDriverWithholdsIsTakenOnTrust(t *testing.T) {
	if got := ids(fromProc(t, machine("GPU-aa", "GPU-??"), "GPU-bb,GPU-a", true)); got != "GPU-bb GPU-aa" {
		t.Errorf("got %q", got)
	}
}

func TestXidSaysWhatWhereAndWhatToTry(t *testing.T) {
	got := newXid(79, Device{ID: "GPU-aa", Name: "Test X1", Bus: busOf(0)})
	want := Xid{"GPU-aa", "Xid 79 on GPU-aa (Test X1 0000:1a:00.0): the GPU no longer answers on the PCI bus; leave the host out until it has been restarted and checked", true}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := newXid(999, Device{ID: "GPU-aa"}).Text; !strings.HasPrefix(got, "Xid 999 on GPU-aa: ") || !strings.Contains(got, "kernel log") {
		t.Errorf("an unknown number gives %q", got)
	}
}

func FuzzMask(f *testing.F) {
	for _, seed := range []string{"", "0,1", "GPU-aa1,-1", "MIG-GPU-bb33/1/0", "3, 3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, visible string) {
		devices := fromProc(t, fourGPUs(), visible, true)
		narrowed := strings.Split(ids(devices), " ")
		if strings.ContainsAny(visible, " ") {
			return
		}
		// A rank's mask may be inherited by a nested job.
		if again := fromProc(t, fourGPUs(), Mask(devices, ""), true); !reflect.DeepEqual(again, devices) {
			t.Errorf("mask %q gives %v, whose mask gives %v", visible, devices, again)
		}
		if len(slices.Compact(slices.Sorted(slices.Values(narrowed)))) != len(narrowed) {
			t.Errorf("mask %q repeats a device: %v", visible, devices)
		}
	})
}

func FuzzInformation(f *testing.F) {
	f.Add(fourGPUs()[informationOf(0)].Data)
	f.Add([]byte("Device Minor: ../..\nGPU UUID:"))
	f.Fuzz(func(t *testing.T, text []byte) {
		root := fourGPUs()
		root[informationOf(0)].Data = text
		devices := fromProc(t, root, "", false)
		if !strings.HasSuffix(ids(devices), "GPU-aa22 GPU-bb33 GPU-cc44") || devices[0].ID == "" {
			t.Errorf("got %v", devices)
		}
	})
}
