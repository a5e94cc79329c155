package pool

import (
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/sshlogin"
)

// authorizeLogin answers a relay's request about its login to a host. Keys and
// trust stay here; see [sshlogin.LoginGrant].
func (p *Pool) authorizeLogin(relay *daemon, m proto.Message) {
	switch m := m.(type) {
	case *proto.AskLogin:
		p.takeStep(relay, m.Call, m.Target, true, func(t sshlogin.Target, _ *sshlogin.LoginGrant, reply *proto.Login) (*sshlogin.LoginGrant, error) {
			g, err := p.ssh.GrantLogin(p.open, t)
			if err == nil {
				reply.Address, reply.User, reply.Keys = g.Address, g.User, g.Keys
				reply.Algorithms, reply.KeyAlgorithms = g.HostKeyAlgorithms, g.KeyAlgorithms
				reply.KeyExchanges, reply.Ciphers, reply.MACs = g.Transport.KeyExchanges, g.Transport.Ciphers, g.Transport.MACs
				reply.RekeyBytes = int64(g.Transport.RekeyThreshold)
			}
			return g, err
		})
	case *proto.CheckKey:
		p.takeStep(relay, m.Call, m.Target, false, func(_ sshlogin.Target, g *sshlogin.LoginGrant, _ *proto.Login) (*sshlogin.LoginGrant, error) {
			return g, g.CheckKey(m.Key, m.Address)
		})
	case *proto.Sign:
		p.takeStep(relay, m.Call, m.Target, false, func(_ sshlogin.Target, g *sshlogin.LoginGrant, reply *proto.Login) (*sshlogin.LoginGrant, error) {
			signature, err := g.Sign(m.Data)
			reply.Keys = []string{signature}
			return g, err
		})
	}
}

// A loginStep fills in the reply to one request, and returns the grant for the next.
type loginStep func(sshlogin.Target, *sshlogin.LoginGrant, *proto.Login) (*sshlogin.LoginGrant, error)

// takeStep takes a step of a login that the head has asked for, and refuses any
// other. The step runs in the background, since an agent can be slow.
func (p *Pool) takeStep(relay *daemon, call proto.Call, target int, first bool, step loginStep) {
	reply, d := &proto.Login{Call: call}, relay.link.daemons[target]
	if !p.asked(relay, d) || !first && d.grant == nil {
		reply.Err = "the head has not asked for that login"
		tell(relay, reply)
		return
	}
	t, grant := Target(d.host.Host.Host), d.grant
	go func() { // ends when the SSH client is closed, which an agent that hangs must not put off
		grant, err := step(t, grant, reply)
		if err != nil {
			reply.Err = err.Error()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.asked(relay, d) {
			d.grant = grant
		}
		tell(relay, reply)
	}()
}

// asked reports whether relay should be logging in to the host of d, which may be nil.
func (p *Pool) asked(relay, d *daemon) bool {
	return d != nil && d.parent == relay && (d.state == dialing || d.connected() && p.config.Reconnect > 0)
}
