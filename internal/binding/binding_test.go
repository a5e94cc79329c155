package binding

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/topology"
)

// eightCores returns a host of one socket.
func eightCores(t *testing.T) *topology.Host {
	files, cpus := make(fstest.MapFS), make([]int, 8)
	for cpu := range cpus {
		cpus[cpu] = cpu
		for name, value := range map[string]any{"physical_package_id": 0, "core_id": cpu, "thread_siblings_list": cpu, "core_siblings_list": "0-7"} {
			files[fmt.Sprint("sys/devices/system/cpu/cpu", cpu, "/topology/", name)] = &fstest.MapFile{Data: fmt.Appendln(nil, value)}
		}
	}
	host, err := topology.Read(files, cpus, nil)
	if err != nil {
		t.Fatal(err)
	}
	return host
}

func TestOnlyASpawnIsCrowdedIntoWhatOtherJobsLeave(t *testing.T) {
	for _, c := range []struct {
		job       int
		binding   proto.Binding
		firstFree int
		want      string // or "" to wait
	}{
		{0, proto.Binding{BindTo: "core", BindCount: 2}, 4, "4-5 6-7"},
		{0, proto.Binding{BindTo: "core", BindCount: 2}, 6, ""},
		{0, proto.Binding{BindTo: "core", Overload: true}, 7, ""},
		{0, proto.Binding{BindTo: "core"}, 7, ""},
		{0, proto.Binding{BindTo: "socket", Overload: true}, 4, "4-7 4-7"},
		{1, proto.Binding{BindTo: "core"}, 7, "7 7"},
	} {
		usable := &Usable{CPU: func(cpu int) bool { return cpu >= c.firstFree }, GPU: func(gpu.Device) bool { return true }}
		bindings, err := Assign(eightCores(t), &proto.Prepare{Job: c.job, Binding: c.binding}, []Rank{{Rank: 0}, {Rank: 1}}, nil, usable)
		var got []string
		for _, b := range bindings {
			got = append(got, topology.Format(b.CPUs))
		}
		if strings.Join(got, " ") != c.want || errors.Is(err, ErrNoRoom) != (c.want == "") {
			t.Errorf("%+v: the CPUs are %q, %v", c, got, err)
		}
	}
}
