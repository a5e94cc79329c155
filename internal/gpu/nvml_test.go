//go:build nvml

package gpu

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"github.com/golaunch/golaunch/internal/testenv"
)

// A dgx is go-nvml's mock of a host with eight GPUs, with what that leaves out.
// Its GPUs are GPU-0 to GPU-7 in bus order, which is the reverse of NVML's.
type dgx struct {
	*server.Server
	gpus   [8]*server.Device
	set    *mock.EventSet
	events chan nvml.EventData
}

func newDGX() *dgx {
	d := &dgx{Server: dgxa100.New(), events: make(chan nvml.EventData, 1000)}
	for i, handle := range d.Devices {
		n, g := 7-i, handle.(*server.Device)
		d.gpus[n], g.UUID = g, fmt.Sprint("GPU-", n)
		g.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) {
			return nvml.PciInfo{Bus: uint32(0x1a + n), BusId: [32]int8{'0'}}, nvml.SUCCESS
		}
		g.RegisterEventsFunc = func(uint64, nvml.EventSet) nvml.Return { return nvml.SUCCESS }
	}
	d.set = &mock.EventSet{
		FreeFunc: func() nvml.Return { return nvml.SUCCESS },
		WaitFunc: func(uint32) (nvml.EventData, nvml.Return) {
			select {
			case event := <-d.events:
				return event, nvml.SUCCESS
			default:
				return nvml.EventData{}, nvml.ERROR_TIMEOUT
			}
		},
	}
	d.EventSetCreateFunc = func() (nvml.EventSet, nvml.Return) { return d.set, nvml.SUCCESS }
	return d
}

// split turns MIG on for GPU n, and makes devices at the given indices.
func (d *dgx) split(n int, indices ...int) {
	g := d.gpus[n]
	g.MigMode = nvml.DEVICE_MIG_ENABLE
	g.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return 7, nvml.SUCCESS }
	g.GetMigDeviceHandleByIndexFunc = func(i int) (nvml.Device, nvml.Return) {
		for _, index := range indices {
			if i == index {
				return &mock.Device{
					GetUUIDFunc:              func() (string, nvml.Return) { return fmt.Sprintf("MIG-%d%d", n, i), nvml.SUCCESS },
					GetNameFunc:              func() (string, nvml.Return) { return "MIG 1g.5gb", nvml.SUCCESS },
					GetGpuInstanceIdFunc:     func() (int, nvml.Return) { return 7 + i, nvml.SUCCESS },
					GetComputeInstanceIdFunc: func() (int, nvml.Return) { return 0, nvml.SUCCESS },
				}, nvml.SUCCESS
			}
		}
		return nil, nvml.ERROR_NOT_FOUND
	}
}

// refuse makes opening GPU n fail.
func (d *dgx) refuse(n int, ret nvml.Return) {
	open := d.DeviceGetHandleByIndexFunc
	d.DeviceGetHandleByIndexFunc = func(i int) (nvml.Device, nvml.Return) {
		if i == 7-n {
			return nil, ret
		}
		return open(i)
	}
}

func (d *dgx) raise(n int, gpuInstance uint32, xid uint64) {
	d.events <- nvml.EventData{Device: d.gpus[n], EventType: nvml.EventTypeXidCriticalError, EventData: xid, GpuInstanceId: gpuInstance}
}

func fromNVML(t *testing.T, lib nvml.Interface, visible string) []Device {
	t.Helper()
	cards, knowsMIG, err := discoverWith(lib, fourGPUs())
	if err != nil {
		t.Fatal(err)
	}
	return choose(fourGPUs(), cards, visible, visible != "", knowsMIG)
}

func TestNVMLListsGPUsInBusOrder(t *testing.T) {
	d := newDGX()
	got := fromNVML(t, d, "")
	if ids(got) != "GPU-0 GPU-1 GPU-2 GPU-3 GPU-4 GPU-5 GPU-6 GPU-7" {
		t.Fatalf("got %v", got)
	}
	if want := (Device{"GPU-2", d.gpus[2].Config.Name, "0000:1c:00.0", []int{4, 5, 6, 7}, "2", true}); !reflect.DeepEqual(got[2], want) {
		t.Errorf("got %v, want %v", got[2], want)
	}
	if n := len(d.ShutdownCalls()); n != 1 {
		t.Errorf("NVML was shut down %d times", n)
	}
}

func TestGPUWithNoBusAddressIsStillListed(t *testing.T) {
	if got := fromNVML(t, dgxa100.New(), ""); len(got) != 8 || got[0].Bus != "" || got[0].CPUs != nil {
		t.Errorf("got %v", got)
	}
}

func TestMIGDevicesReplaceTheirGPU(t *testing.T) {
	d := newDGX()
	d.split(2, 0, 3)
	d.split(3)
	for visible, want := range map[string]string{
		"":                "GPU-0 GPU-1 MIG-20 MIG-23 GPU-4 GPU-5 GPU-6 GPU-7",
		"MIG-23,MIG-20":   "MIG-23 MIG-20",
		"MIG-GPU-2/10/0":  "MIG-23",
		"MIG-20,MIG-99,0": "MIG-20",
		"MIG-2":           "",
		"4,2":             "GPU-4 MIG-20",
		"GPU-2":           "MIG-20",
		"3":               "",
	} {
		if got := ids(fromNVML(t, d, visible)); got != want {
			t.Errorf("mask %q gives %q, want %q", visible, got, want)
		}
	}
	if got := Mask(fromNVML(t, d, "4,5"), "PCI_BUS_ID"); got != "GPU-4,GPU-5" {
		t.Errorf("beside MIG devices, whole GPUs have the mask %q", got)
	}
	want := []Device{{"MIG-23", "MIG 1g.5gb", "0000:1c:00.0", []int{4, 5, 6, 7}, "", false}}
	if got := fromNVML(t, d, "MIG-23"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOldDriverIsNotAskedAboutMIG(t *testing.T) {
	d := newDGX()
	d.LookupSymbolFunc = func(string) error { return errors.New("undefined symbol") }
	d.gpus[0].GetMigModeFunc = nil // a call panics
	fromNVML(t, d, "")
}

func TestForbiddenGPUIsNotCounted(t *testing.T) {
	d := newDGX()
	d.refuse(0, nvml.ERROR_NO_PERMISSION)
	if got := ids(fromNVML(t, d, "0")); got != "GPU-1" {
		t.Errorf("index 0 is %q", got)
	}
}

func TestLostGPUIsAnError(t *testing.T) {
	d := newDGX()
	d.refuse(0, nvml.ERROR_GPU_IS_LOST)
	if _, _, err := discoverWith(d, fourGPUs()); err == nil || !strings.Contains(err.Error(), "GPU 7") {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsCalledAfterInitFails(t *testing.T) {
	lib := &mock.Interface{InitFunc: func() nvml.Return { return nvml.ERROR_LIBRARY_NOT_FOUND }}
	if got := ids(fromNVML(t, lib, "GPU-aa2,MIG-12")); got != "GPU-aa22 MIG-12" {
		t.Errorf("the proc files give %q", got)
	}
	w := watch(lib, time.Hour)
	defer w.Close()
	if got := w.Errors(time.Time{}); got != nil {
		t.Errorf("got %v", got)
	}
}

func summary(errors []Xid) string {
	var all []string
	for _, x := range errors {
		all = append(all, x.GPU+":"+strings.Fields(x.Text)[1])
	}
	return strings.Join(all, " ")
}

func TestErrorsIncludeOneJustRaised(t *testing.T) {
	d := newDGX()
	d.split(2, 0, 3)
	d.refuse(7, nvml.ERROR_GPU_IS_LOST)
	w := watch(d, time.Hour)
	defer w.Close()
	if got := w.Errors(time.Time{}); got != nil {
		t.Fatalf("at the start, got %v", got)
	}
	d.gpus[5].GetUUIDFunc = nil // it has left the bus
	d.raise(5, noInstance, 79)
	d.raise(5, noInstance, 79)
	d.raise(2, 10, 31)
	d.raise(2, noInstance, 95)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			if got, want := summary(w.Errors(time.Time{})), "GPU-5:79 MIG-23:31 MIG-20:95 MIG-23:95"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	callers.Wait()
}

func TestALaterProcessGetsOnlyItsOwnErrorsAndThoseThatLast(t *testing.T) {
	d := newDGX()
	w := watch(d, time.Hour)
	defer w.Close()
	w.Errors(time.Time{})
	for _, number := range []uint64{31, 43, 48} {
		d.raise(0, noInstance, number)
	}
	w.Errors(time.Time{})
	began := time.Now()
	d.raise(0, noInstance, 43)
	if got, want := summary(w.Errors(began)), "GPU-0:43 GPU-0:48"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEndlessErrorsAreCutShort(t *testing.T) {
	d := newDGX()
	var number uint64
	d.set.WaitFunc = func(uint32) (nvml.EventData, nvml.Return) {
		number++
		return nvml.EventData{Device: d.gpus[0], EventType: nvml.EventTypeXidCriticalError, EventData: number}, nvml.SUCCESS
	}
	w := watch(d, time.Hour)
	defer w.Close()
	if got := w.Errors(time.Time{}); len(got) != maxErrors || summary(got[:1]) != "GPU-0:1" {
		t.Errorf("got %s", summary(got))
	}
}

func TestCloseReleasesNVMLAndKeepsTheErrors(t *testing.T) {
	d := newDGX()
	d.raise(0, noInstance, 48)
	w := watch(d, time.Hour)
	w.Errors(time.Time{})
	w.Close()
	if len(d.set.FreeCalls()) != 1 || len(d.ShutdownCalls()) != 1 || summary(w.Errors(time.Time{})) != "GPU-0:48" {
		t.Errorf("%d frees, %d shutdowns, errors %v", len(d.set.FreeCalls()), len(d.ShutdownCalls()), w.Errors(time.Time{}))
	}
}

func TestHungDriverHoldsNobodyUp(t *testing.T) {
	d := newDGX()
	release := make(chan struct{})
	d.InitFunc = func() nvml.Return { <-release; return nvml.SUCCESS }
	w := watch(d, time.Millisecond)
	w.Errors(time.Time{})
	w.patience = time.Hour // so that a second wait would hang the test
	w.Errors(time.Time{})
	w.Close()
	close(release)
	<-w.done
}

// The mocks bypass cgo, and so the loading of symbols and the identity of handles.
func TestSharedLibraryCanBeLoadedAgainAndAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "standin.so")
	if out, err := exec.Command(testenv.Program(t, "gcc"), "-shared", "-fPIC", "-o", path, "testdata/nvml.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	lib := &guarded{Interface: nvml.New(nvml.WithLibraryPath(path))}
	for range 3 {
		w := watch(lib, time.Hour)
		want := []Device{{"GPU-1", "Test X1", "0000:1b:00.0", []int{0, 1, 2, 3}, "1", true}}
		if got := fromNVML(t, lib, "1"); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if got := summary(w.Errors(time.Time{})); got != "GPU-1:79" {
			t.Errorf("errors are %q", got)
		}
		w.Close()
	}
}
