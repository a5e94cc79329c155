package rankd

import (
	"maps"
	"os"
	"slices"

	"github.com/golaunch/golaunch/internal/proc"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
)

// inspect answers m from a goroutine of its own, which ends within
// [proto.StackTime] of its last look.
func (a *attempt) inspect(m *proto.Inspect) {
	a.takeResults()
	ctx, running := a.tracing, maps.Clone(a.running)
	waiting, barriers := a.node.Waiting()
	go func() {
		reply := &proto.Inspected{ID: m.ID, Barriers: barriers}
		var targets []proc.Target
		for pid, s := range a.d.inspector.Watch(slices.Collect(maps.Keys(running))) {
			r := running[pid]
			s.Proc, s.Waiting = r.Proc, waiting[r.Proc]
			reply.Ranks, targets = append(reply.Ranks, s), append(targets, proc.Target{RankSample: s, Find: r.findTool})
		}
		a.session.send(reply)
		if m.Stacks {
			a.session.send(&proto.Traced{ID: m.ID, Stacks: a.d.inspector.Trace(ctx, targets)})
		}
	}()
}

// findTool looks on the rank's PATH, which has its virtual environment, and then
// on the login's. It returns "" if there is no such program.
func (r *rank) findTool(name string) string {
	search, _ := rankenv.Lookup(slices.Concat(r.job.env, r.app().Env), "PATH")
	path, _ := findProgram(name, "/", search+":"+os.Getenv("PATH"), pathOrigin{})
	return path
}
