package placement

import (
	"slices"
	"testing"

	"github.com/golaunch/golaunch/internal/proto"
)

func TestHostsThatMoveTogetherAreOne(t *testing.T) {
	hosts := []Host{{Index: 0, Slots: 1}, {Index: 1, Slots: 1}, {Index: 2, Slots: 2}}
	for name, test := range map[string]struct {
		request Request
		moves   []Move
		want    []int
	}{
		"slots add up":            {Request{Hosts: hosts}, []Move{{2, 0}}, []int{0, 0, 0, 1}},
		"the first place is kept": {Request{Hosts: hosts}, []Move{{0, 2}}, []int{2, 2, 2, 1}},
		"one count for the host":  {Request{Hosts: hosts, MapBy: "ppr:1:node"}, []Move{{2, 0}}, []int{0, 1}},
		"moves are made in order": {Request{Hosts: hosts}, []Move{{2, 0}, {0, 7}, {1, 0}}, []int{7, 7, 7, 0}},
		"pins follow":             {Request{Pins: []Pin{{Host: 2}, {Host: 1}, {Host: 0}}}, []Move{{2, 0}}, []int{0, 1, 0}},
	} {
		test.request.Programs = []Program{{App: proto.App{Args: []string{"a.out"}}}}
		plan, err := New(&test.request)
		if err != nil {
			t.Fatal(err)
		}
		plan.Move(test.moves)
		if got, err := plan.Place(nil); err != nil || !slices.Equal(got.HostOf, test.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got.HostOf, err, test.want)
		}
	}
}
