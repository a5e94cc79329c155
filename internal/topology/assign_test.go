package topology

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A assignment is a request, and the bindings that it gives: CPUs, or - for none,
// then a slash and any GPUs.
type assignment struct {
	r    Request
	want string
}

func checkBindings(t *testing.T, h *Host, tests []assignment) {
	t.Helper()
	for _, tt := range tests {
		bindings, err := h.Assign(tt.r, len(strings.Fields(tt.want)))
		var words []string
		for _, binding := range bindings {
			word := Format(binding.CPUs)
			if binding.CPUs == nil {
				word = "-"
			}
			word += "/"
			for _, d := range binding.GPUs {
				word += d.ID
			}
			words = append(words, strings.TrimSuffix(word, "/"))
		}
		if got := strings.Join(words, " "); got != tt.want || err != nil {
			t.Errorf("%+v\n got %s (error %v)\nwant %s", tt.r, got, err, tt.want)
		}
	}
}

// fourGPUs has GPUs a and b at socket 0, and c and d at socket 1.
func fourGPUs(t *testing.T, allowed string) *Host {
	return read(t, twoSockets.sysfs(), allowed, "0-3,8-11", "0-3,8-11", "4-7,12-15", "4-7,12-15")
}

func TestNothingIsBoundUnlessAsked(t *testing.T) {
	checkBindings(t, fourGPUs(t, "0"), []assignment{
		{Request{}, "- - -"},
		{Request{Unit: socket}, "- - -"},
		{Request{Unit: core, PerUnit: 3}, "- - -"},
		{Request{Width: 4, BindTo: "none"}, "- -"},
		{Request{Slots: []string{"0"}, BindTo: "none"}, "-"},
		{Request{GPUs: 1}, "-/a -/b -/c"},
	})
}

func TestRanksAreMappedThenBound(t *testing.T) {
	const first, second = "0-3,8-11 ", "4-7,12-15 "
	checkBindings(t, read(t, twoSockets.sysfs(), "0-15"), []assignment{
		{Request{BindTo: core}, "0,8 1,9 2,10 3,11 4,12"},
		{Request{BindTo: hwthread}, "0 8 1 9"},
		{Request{BindTo: socket}, strings.TrimSpace(first + second + first)},
		{Request{Unit: core, BindTo: numa}, strings.TrimSpace(first + first + first + first + second)},
		{Request{Unit: socket, BindTo: core}, "0,8 4,12 1,9 5,13"},
		{Request{Unit: core, BindTo: hwthread}, "0 1 2 3 4 5 6 7 8 9"},
		{Request{Unit: hwthread, BindTo: core}, "0,8 0,8 1,9"},
		{Request{Unit: socket, PerUnit: 2, BindTo: core}, "0,8 1,9 4,12 5,13"},
		{Request{Unit: numa, PerUnit: 2, BindTo: socket}, strings.TrimSpace(first + first + second)},
		{Request{Width: 3}, "0-2,8-10 3-5,11-13"},
		{Request{Width: 3, BindTo: hwthread}, "0-1,8 2,9-10"},
		{Request{Unit: core, Width: 2}, "0-1,8-9 2-3,10-11"},
		{Request{Unit: socket, Width: 2}, "0-1,8-9 4-5,12-13 2-3,10-11"},
		{Request{Unit: socket, PerUnit: 1, Width: 3, BindTo: core}, "0-2,8-10 4-6,12-14"},
	})
}

func TestInterleavedNumbersDoNotSplitARank(t *testing.T) {
	checkBindings(t, read(t, shape{2, 1, 4, 1, true, false}.sysfs(), "0-7"), []assignment{
		{Request{Width: 2}, "0,2 4,6 1,3 5,7"},
		{Request{Unit: socket, BindTo: core}, "0 1 2 3"},
	})
}

func TestUnevenCpusetIsFilledBeforeItIsOverloaded(t *testing.T) {
	checkBindings(t, read(t, twoSockets.sysfs(), "3-6"), []assignment{
		{Request{Unit: socket, BindTo: core}, "3 4 5 6"},
		{Request{BindTo: socket}, "3 4-6 4-6 4-6"},
		{Request{Unit: socket, BindTo: core, Overload: true}, "3 4 5 6 3 4"},
		{Request{Width: 3, Overload: true}, "3-5 3-4,6"},
	})
}

func TestRanksGetGPUsAndTheCPUsNearThem(t *testing.T) {
	checkBindings(t, fourGPUs(t, "0-7"), []assignment{
		{Request{GPUs: 2}, "-/ab -/cd"},
		{Request{GPUs: 1, BindTo: device}, "0-3/a 0-3/b 4-7/c 4-7/d"},
		{Request{GPUs: 3, BindTo: device}, "0-7/abc"},
		{Request{BindTo: device}, "0-3/a 0-3/b 4-7/c 4-7/d 0-3/a"},
		{Request{BindTo: device, Width: 2}, "0-1/a 2-3/b 4-5/c 6-7/d"},
		{Request{Unit: device}, "-/a -/b -/c -/d -/a"},
		{Request{Unit: device, PerUnit: 1, BindTo: core}, "0/a 1/b 4/c 5/d"},
		{Request{Unit: device, PerUnit: 2, GPUs: 1}, "-/a -/a -/b -/b -/c"},
		{Request{Unit: device, GPUs: 2, BindTo: numa}, "0-3/ab 4-7/cd"},
		{Request{Unit: socket, GPUs: 1, BindTo: core}, "0/a 4/c 1/b 5/d"},
		{Request{Slots: []string{"7", "6"}, GPUs: 1}, "7/a 6/b"},
	})
}

func TestRankfileSlotsAreLogical(t *testing.T) {
	checkBindings(t, read(t, shape{2, 1, 4, 1, true, false}.sysfs(), "0-7"), []assignment{
		{Request{Slots: []string{"1:0-2", "4,6", "0:*", "*", ""}}, "1,3,5 1,5 0,2,4,6 0-7 -"},
		{Request{Slots: []string{"1:0,1", "0:3,1:0", "1:0;1", "0-1:1", "*:0"}}, "1,3 1,6 1-2 2-3 0-1"},
	})
	checkBindings(t, read(t, twoSockets.sysfs(), "5-6,13"), []assignment{
		{Request{Slots: []string{"0", "0:1", "0"}}, "5,13 6 5,13"},
		{Request{Slots: []string{"1"}, BindTo: hwthread}, "13"},
	})
}

func TestImpossibleRequestSaysWhatWasAskedAndWhatToTry(t *testing.T) {
	whole, half := fourGPUs(t, "0-15"), fourGPUs(t, "0-3")
	for _, tt := range []struct {
		h     *Host
		r     Request
		ranks int
		facts string
	}{
		{whole, Request{BindTo: core}, 9, "9 ranks to 1 core each|8 cores|allowed CPUs: 0-15|core:overload-allowed"},
		{whole, Request{BindTo: socket}, 9, "9 ranks to sockets|8 cores|socket:overload-allowed"},
		{whole, Request{Unit: socket, PerUnit: 1}, 3, "3 ranks at 1 per socket|2 sockets|at most 2"},
		{whole, Request{Unit: socket, PerUnit: 5, BindTo: core}, 5, "at 5 per socket|8 cores"},
		{whole, Request{Unit: socket, Width: 3}, 3, "3 cores each, within one socket|lower PE=3"},
		{whole, Request{Width: 9, Overload: true}, 1, "1 rank to 9 cores|lower PE=9"},
		{whole, Request{Width: 2, BindTo: socket}, 1, `PE=2|Job.BindTo = "socket"`},
		{whole, Request{GPUs: 2}, 3, "3 ranks 2 GPUs each|4 GPUs|Job.GPUsPerRank"},
		{whole, Request{BindTo: device}, 9, "9 ranks to GPUs|gpu:overload-allowed"},
		{whole, Request{BindTo: "shelf"}, 1, `"shelf"|hwthread`},
		{whole, Request{Width: -1}, 1, "negative"},
		{whole, Request{Slots: []string{"2:0"}}, 1, "slot=2:0|socket 2|2 sockets"},
		{whole, Request{Slots: []string{"1:4"}}, 1, "core 4 where the last is 3"},
		{whole, Request{Slots: []string{"1:"}}, 1, "slot=1:|1:0-2"},
		{whole, Request{Slots: []string{"0"}}, 2, "1 rank|runs 2"},
		{half, Request{BindTo: device}, 3, "GPU c|4-7,12-15|allowed CPUs: 0-3"},
		{read(t, twoSockets.sysfs(), "0", ""), Request{BindTo: device}, 1, "GPU a|unknown"},
		{read(t, twoSockets.sysfs(), "0"), Request{GPUs: 1}, 1, "0 GPUs|nvidia-smi"},
		{read(t, twoSockets.sysfs(), "0"), Request{BindTo: device}, 1, "0 GPUs|nvidia-smi"},
	} {
		_, err := tt.h.Assign(tt.r, tt.ranks)
		t.Log(err)
		wantError(t, err, strings.Split(tt.facts, "|")...)
	}
}

func TestAnyRequestOnAnyMachineKeepsThePromises(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(n int) int { return 1 + random.IntN(n) }
	often := func(n int) int { return random.IntN(2) * upTo(n) }
	units := []string{"", hwthread, core, socket, numa, device, "none"}
	granted := 0
	for range 200 {
		s := shape{upTo(3), upTo(2), upTo(4), upTo(2), upTo(2) == 1, upTo(2) == 1}
		all := s.positions()
		allowed := []int{all[random.IntN(len(all))].cpu}
		for _, p := range all {
			if upTo(4) > 1 {
				allowed = append(allowed, p.cpu)
			}
		}
		root := s.sysfs()
		var near []string
		for range random.IntN(7) {
			near = append(near, string(root[fmt.Sprintf("%snode%d/cpulist", nodeDir, random.IntN(s.sockets*s.nodes))].Data))
		}
		h := read(t, root, Format(allowed), near...)
		for range 100 {
			r := Request{
				Unit: units[random.IntN(6)], PerUnit: often(3), Width: often(3),
				BindTo: units[random.IntN(7)], GPUs: often(2), Overload: upTo(4) == 1,
			}
			ranks := upTo(6)
			bindings, err := h.Assign(r, ranks)
			if err == nil {
				granted++
			}
			if broken := brokenPromise(h, r, ranks, bindings, err); broken != "" {
				t.Fatalf("%s: %d ranks of %+v on %+v, %v: %v, %v", broken, ranks, r, s, h, bindings, err)
			}
		}
	}
	if granted < 5000 {
		t.Errorf("only %d requests were granted", granted)
	}
}

// brokenPromise says what is wrong with a result of Assign, if anything.
func brokenPromise(h *Host, r Request, ranks int, bindings []Binding, err error) string {
	if again, _ := h.Assign(r, ranks); !reflect.DeepEqual(again, bindings) {
		return "a second call differs"
	}
	if err != nil {
		plain := r.PerUnit+r.Width+r.GPUs == 0 && r.Unit != device && r.BindTo != device
		if plain && (r.Overload || ranks <= len(h.parts[core])) {
			return "a request that fits is refused"
		}
		return ""
	}
	bound := r.BindTo != "none" && (r.BindTo != "" || r.Width > 0)
	var used []int
	owners := make(map[string]int)
	for _, binding := range bindings {
		used = append(used, binding.CPUs...)
		var near []int
		for _, d := range binding.GPUs {
			near = append(near, d.CPUs...)
			owners[d.ID]++
			if r.GPUs > 0 && owners[d.ID] > r.sharers() {
				return "a GPU is shared"
			}
		}
		switch {
		case bound != (len(binding.CPUs) > 0):
			return "binding is not as asked"
		case !within(binding.CPUs, h.cpus):
			return "a CPU is not allowed"
		case r.GPUs > 0 && len(binding.GPUs) != r.GPUs:
			return "the number of GPUs is wrong"
		case r.BindTo == device && !within(binding.CPUs, near):
			return "a CPU is far from the GPUs"
		case h.parts[r.BindTo] != nil && len(h.touching(r.BindTo, binding.CPUs)) != max(r.Width, 1):
			return "the width is wrong"
		case (r.Unit == socket || r.Unit == numa) && r.Width > 0 && r.BindTo != device && len(h.touching(r.Unit, binding.CPUs)) > 1:
			return "a rank straddles two homes"
		}
	}
	exclusive := r.Width > 0 || r.BindTo == hwthread || r.BindTo == core && r.Unit != hwthread
	if exclusive && !r.Overload && len(union(used)) != len(used) {
		return "a CPU is shared"
	}
	return ""
}

func within(some, all []int) bool {
	return !slices.ContainsFunc(some, func(cpu int) bool { return !slices.Contains(all, cpu) })
}

func FuzzSlots(f *testing.F) {
	for _, seed := range []string{"1:0-2", "4,6", "0:*", "0:1;1:1", "::", "0-99999999999"} {
		f.Add(seed)
	}
	h := read(f, twoSockets.sysfs(), "1-14")
	f.Fuzz(func(t *testing.T, slots string) {
		bindings, err := h.Assign(Request{Slots: []string{slots}}, 1)
		if err == nil && (!within(bindings[0].CPUs, h.cpus) || (bindings[0].CPUs == nil) != (slots == "")) {
			t.Errorf("slot=%s gives %v", slots, bindings)
		}
	})
}

func TestHeldCPUsAreSharedOnlyWhenNoOthersAreLeft(t *testing.T) {
	checkBindings(t, read(t, twoSockets.sysfs(), "0-1,4-5"), []assignment{
		{Request{BindTo: core, Held: [][]int{{0}, {4}}}, "1 5 0 4"},
		{Request{BindTo: core, Held: [][]int{{0, 1}}}, "4 5 0"},
		{Request{BindTo: core, Held: [][]int{{0}, {0}, {1}, {4}, {5}}}, "1 4 5 0"},
		{Request{BindTo: socket, Held: [][]int{{1}}}, "4-5 0-1"},
		{Request{Unit: socket, BindTo: core, Held: [][]int{{0}, {1}}}, "4 5 0"},
		{Request{Unit: core, BindTo: core, Held: [][]int{{0}}}, "1 4 5 0"},
		{Request{Width: 2, Held: [][]int{{1}}}, "0,4 1,5"},
		{Request{Held: [][]int{{0}}}, "- -"},
	})
}
