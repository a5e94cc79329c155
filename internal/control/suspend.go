package control

import "github.com/golaunch/golaunch/internal/proto"

// suspend stops the ranks and the clock, and has the daemons put up with silence.
// A run that is being ended at the caller's wish must end all the same.
func (r *Run) suspend() {
	if r.suspension == nil {
		r.suspension = make(map[int]bool)
		for _, h := range r.hosts.connected() {
			r.suspension[h.index] = true
		}
		r.ranksAwake = r.interruption != nil
		r.sendSuspension()
	}
	r.setRanksAwake(r.interruption != nil) // a failure may have woken them since an earlier call
	if len(r.suspension) == 0 {
		r.do(Suspended{})
	}
}

func (r *Run) suspendMessage() *proto.Suspend { return &proto.Suspend{KeepRanks: r.ranksAwake} }

// setClock has time count only while ranks can run, or the caller waits for the end.
func (r *Run) setClock() {
	r.do(PauseClock{r.suspension != nil && !r.ranksAwake || r.hostsPaused && r.interruption == nil})
}

func (r *Run) sendSuspension() {
	r.setClock()
	r.send(r.suspendMessage(), r.hosts.connected()...)
}

// setRanksAwake lets the ranks of a suspended run end after a failure, or stops those of the
// next attempt. The daemons put up with silence throughout, since the caller may stop itself at any time.
func (r *Run) setRanksAwake(awake bool) {
	if r.suspension != nil && r.ranksAwake != awake {
		r.ranksAwake = awake
		r.sendSuspension()
	}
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
		r.setClock()
		r.send(&proto.Suspend{Resume: true}, r.hosts.connected()...)
	}
}
