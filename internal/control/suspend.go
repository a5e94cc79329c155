package control

import "github.com/golaunch/golaunch/internal/proto"

// suspend stops the ranks and the clock, and has the daemons put up with silence.
// A run that is being ended at the caller's wish must end all the same.
func (r *Run) suspend() {
	if r.suspension == nil {
		r.suspension = make(map[int]bool)
		hosts := r.hosts.connected()
		for _, h := range hosts {
			r.suspension[h.index] = true
		}
		r.do(PauseClock{r.interruption == nil})
		r.send(r.suspendMessage(), hosts...)
	}
	if len(r.suspension) == 0 {
		r.do(Suspended{})
	}
}

func (r *Run) suspendMessage() *proto.Suspend {
	return &proto.Suspend{KeepRanks: r.interruption != nil}
}

func (r *Run) confirmSuspension(h *host) {
	if r.suspension[h.index] {
		delete(r.suspension, h.index)
		if len(r.suspension) == 0 {
			r.do(Suspended{})
		}
	}
}

func (r *Run) resume() {
	if r.suspension != nil {
		r.suspension = nil
		r.do(PauseClock{false})
		r.send(&proto.Suspend{Resume: true}, r.hosts.connected()...)
	}
}
