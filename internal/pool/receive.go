package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/proto"
)

// receive checks a message against the link that it came on, and passes it on.
// AfterOutput says that it came within stdout or stderr.
func (p *Pool) receive(l *link, h proto.Header, m proto.Message, afterOutput bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sessions[h.Session]
	for s != nil && len(s.events) >= maxQueued {
		p.room.Wait()
	}
	_, isMark := m.(*proto.OutputDone)
	var err error
	from := l.daemons[h.From]
	switch {
	case from == nil:
		from, err = l.top, fmt.Errorf("it names host %d as its sender, which is not behind this one", h.From)
	case isMark != afterOutput || isMark && s == nil:
		from, err = l.top, errors.New("it came on the wrong stream")
	case isMark: // output outlasts its host
		s.queue(control.Message{Host: h.From, Message: m})
	case from.link != l || from.down(): // it was on its way
	case from.state == dialing:
		from, err = from.parent, fmt.Errorf("it names host %d as its sender, which is not connected yet", h.From)
	case h.Session == 0:
		err = p.receiveForPool(from, m)
	case s == nil:
		err = fmt.Errorf("there is no session %d", h.Session)
	default:
		err = p.receiveForSession(s, from, m)
	}
	if err != nil && from.connected() {
		err = proto.Invalid(m, err)
		p.config.Log.Warn("dropping host "+from.host.Name, "error", err)
		p.drop(from, err)
	}
}

// receiveForSession checks the hosts that a message names. All else in it is
// for the run to judge.
func (p *Pool) receiveForSession(s *Session, from *daemon, m proto.Message) error {
	if err := checkCaller(from, m); err != nil {
		return err
	}
	if f, ok := m.(*proto.Fence); ok {
		for _, index := range f.Hosts {
			// One that is no longer on this link has been lost since it entered.
			if d := from.link.daemons[index]; d == nil || d.link == from.link && !d.behind(from) {
				return fmt.Errorf("host %d is not behind this one", index)
			}
		}
	}
	s.queue(control.Message{Host: from.host.index, Message: m})
	return nil
}

// checkCaller refuses a request whose answer would go to another host.
func checkCaller(from *daemon, m proto.Message) error {
	if _, isAnswer := m.(*proto.Reply); isAnswer {
		return nil
	}
	if request, ok := m.(interface{ Caller() int }); ok && request.Caller() != from.host.index {
		return fmt.Errorf("it names host %d as its caller", request.Caller())
	}
	return nil
}

func (p *Pool) receiveForPool(from *daemon, m proto.Message) error {
	if err := checkCaller(from, m); err != nil {
		return err
	}
	switch m := m.(type) {
	case *proto.Log:
		args := []any{"host", from.host.Name}
		for _, a := range m.Attrs {
			args = append(args, a)
		}
		p.config.Log.Log(context.Background(), slog.Level(m.Level), m.Text, args...)
	case *proto.Identity:
		return p.identify(from, m.ID)
	case *proto.Ending:
		if slices.ContainsFunc(from.liveChildren(), (*daemon).connected) {
			return errors.New("other hosts are behind it")
		} else if from.state == up {
			p.markDraining(from)
			p.emit(control.HostEnding{Host: from.host.index})
		}
	case *proto.DaemonError:
		p.emit(control.HostLeaving{Host: from.host.index, Err: errors.New(m.Text)})
	case *proto.Connected:
		return withChild(from, m.Host, func(d *daemon) error {
			if d.state != dialing {
				return fmt.Errorf("host %d is connected already", m.Host)
			}
			p.connected(d)
			return nil
		})
	case *proto.Reconnecting:
		return withChild(from, m.Host, func(d *daemon) error {
			p.reconnecting(d, m.Restored, errors.New(m.Cause))
			return nil
		})
	case *proto.Gone:
		return withChild(from, m.Host, func(d *daemon) error {
			p.childGone(d, m)
			return nil
		})
	case *proto.AskLogin, *proto.CheckKey, *proto.Sign:
		p.authorizeLogin(from, m)
	default:
		return errors.New("it names no session")
	}
	return nil
}

// withChild calls f with the daemon that relay was told to start on a host,
// unless the head has since given that up.
func withChild(relay *daemon, host int, f func(*daemon) error) error {
	switch d := relay.link.daemons[host]; {
	case d != nil && (d.link != relay.link || d.down()):
		return nil
	case d == nil || d.parent != relay:
		return fmt.Errorf("it was not told to start host %d", host)
	default:
		return f(d)
	}
}

func (p *Pool) childGone(d *daemon, m *proto.Gone) {
	switch {
	case d.state == dialing:
		p.refused(d, m.Err)
	case m.Err == "":
		p.gone(d, nil, m.Ended)
	case p.config.Reconnect > 0 && !m.Ended:
		p.gone(d, fmt.Errorf("as seen from its parent %s, %s", d.parent.host.Name, m.Err), false)
	default:
		p.gone(d, errors.New(m.Err), m.Ended)
	}
}
