package launcher

import (
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// receiveLogin handles a relay's request about its login to a host, and reports
// whether m was one. Keys and trust stay here; see [sshlogin.LoginGrant].
func (r *run) receiveLogin(via *host, m proto.Message) bool {
	switch m := m.(type) {
	case *proto.AskLogin:
		r.authorizeLogin(via, m.Call, m.Target, true, func(h Host, _ *sshlogin.LoginGrant, reply *proto.Login) (*sshlogin.LoginGrant, error) {
			p, err := r.dialer.ssh.GrantLogin(r.dialer.linked, h.target())
			if err == nil {
				reply.Address, reply.User, reply.Algorithms, reply.Keys = p.Address, p.User, p.Algorithms, p.Keys
			}
			return p, err
		})
	case *proto.CheckKey:
		r.authorizeLogin(via, m.Call, m.Target, false, func(_ Host, p *sshlogin.LoginGrant, _ *proto.Login) (*sshlogin.LoginGrant, error) {
			return p, p.CheckKey(m.Key)
		})
	case *proto.Sign:
		r.authorizeLogin(via, m.Call, m.Target, false, func(_ Host, p *sshlogin.LoginGrant, reply *proto.Login) (*sshlogin.LoginGrant, error) {
			signature, err := p.Sign(m.Data)
			reply.Keys = []string{signature}
			return p, err
		})
	default:
		return false
	}
	return true
}

// A loginStep fills in the reply to one request, and returns the permit for the next.
type loginStep func(Host, *sshlogin.LoginGrant, *proto.Login) (*sshlogin.LoginGrant, error)

// authorizeLogin takes a step of a login that the head has asked for, and refuses any
// other. The step runs away from the loop, since an agent can be slow.
func (r *run) authorizeLogin(via *host, call proto.Call, index int, first bool, step loginStep) {
	reply := &proto.Login{Call: call}
	if index < 0 || index >= len(r.hosts) || !r.asked(via, call.Host, r.hosts[index]) || !first && r.hosts[index].permit == nil {
		reply.Err = "the head has not asked for that login"
		r.sendTo(reply, call.Host)
		return
	}
	h, permit := r.hosts[index], r.hosts[index].permit
	r.background(func() {
		permit, err := step(h.Host, permit, reply)
		if err != nil {
			reply.Err = err.Error()
		}
		r.post(func() {
			h.permit = permit
			r.sendTo(reply, call.Host)
		})
	})
}

// asked reports whether relay, which is reached through via, should be logging in to h.
func (r *run) asked(via *host, relay int, h *host) bool {
	return h.parent != nil && h.parent.index == relay && h.top() == via &&
		h.dialed && !h.gone && (!h.connected || r.job.Reconnect > 0)
}
