package rankd

import (
	"slices"
	"testing"

	"github.com/golaunch/golaunch/internal/gpu"
	"github.com/golaunch/golaunch/internal/proto"
)

func TestGPUErrorsNameTheRanksThatUseTheGPU(t *testing.T) {
	xids := []gpu.Xid{{GPU: "A", Text: "a"}, {GPU: "B", Text: "b"}, {GPU: "C", Text: "c"}}
	for name, c := range map[string]struct {
		gpus [][]string
		want []string
	}{
		"assigned": {[][]string{{"A"}, {"B"}, {"B"}}, []string{"b (used by ranks 1-2)", "a (used by rank 0)", "c (no rank was given that GPU)"}},
		"shared":   {[][]string{nil, nil}, []string{"a (visible to ranks 0-1)", "b (visible to ranks 0-1)", "c (visible to ranks 0-1)"}},
	} {
		j := new(job)
		for i, gpus := range c.gpus {
			j.ranks = append(j.ranks, &rank{Proc: proto.Proc{Rank: i}, job: j, gpus: gpus})
		}
		if got := describeXids(xids, j.ranks[1]); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
