package relay

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/golaunch/golaunch/internal/daemonconn"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/wire"
)

// A child is a daemon that the relay has been asked to start.
type child struct {
	host        int
	stopDialing context.CancelFunc
	drop        context.CancelFunc
	gone        chan struct{} // closed once Gone has been sent
	link        *wire.Link    // nil while dialing; set under the relay's mu

	// These belong to the child's task.
	fault    error // its first bad message
	reported bool  // Gone has been sent
}

var errFinishing = errors.New("the daemon that was to start it is ending")

// dial starts a child. If the host has one already, that is dropped, and its
// Gone comes before any news of the new one.
func (r *Relay) dial(setup *proto.Setup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.children[setup.Host]
	var refusal error
	switch {
	case r.finished && old != nil:
		return // its Gone is the answer
	case r.finished:
		refusal = errFinishing
	case old != nil:
		old.drop()
	case r.inTree(setup.Host):
		refusal = fmt.Errorf("host %d is in the tree already", setup.Host)
	}
	if refusal != nil {
		r.sendUp(0, &proto.Gone{Host: setup.Host, Err: refusal.Error()})
		return
	}
	linked, drop := context.WithCancel(r.linked)
	dialing, stopDialing := context.WithCancel(linked)
	c := &child{host: setup.Host, stopDialing: stopDialing, drop: drop, gone: make(chan struct{})}
	r.children[c.host] = c
	r.tasks.Go(func() {
		defer drop()
		if old != nil {
			<-old.gone
		}
		r.serve(dialing, linked, c, setup)
	})
}

// serve is the life of a child.
func (r *Relay) serve(dialing, linked context.Context, c *child, setup *proto.Setup) {
	d := &daemonconn.Daemon{
		Setup: setup, Log: r.Log, Shipper: r.Shipper,
		Open: func(ctx context.Context, script string, stderr io.Writer) (io.ReadWriteCloser, error) {
			return r.Open(ctx, setup, script, stderr)
		},
	}
	link, err := d.Dial(dialing)
	if err != nil {
		r.remove(c, err, false)
		return
	}
	r.add(c, link)
	d.Serve(linked, link, daemonconn.Parent{
		Mergers: r.Mergers,
		Receive: func(h proto.Header, m proto.Message) { r.pass(c, h, m) },
		Reconnecting: func(restored bool, cause error) {
			r.sendUp(0, &proto.Reconnecting{Host: c.host, Restored: restored, Cause: cause.Error()})
		},
		Gone: func(err error, ended bool) { r.remove(c, err, ended) },
	})
}

func (r *Relay) add(c *child, link *wire.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.link = link
	link.SetPatient(r.patient)
	r.routes[c.host] = &route{child: c}
	r.sendUp(0, &proto.Connected{Host: c.host})
	if r.finished {
		c.finish()
	}
}

// SetPatient says whether children may be silent for any time. While the head is
// suspended, it could not sign the login that would find one again.
func (r *Relay) SetPatient(patient bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.patient = patient
	for _, c := range r.children {
		if c.link != nil {
			c.link.SetPatient(patient)
		}
	}
}

// remove tells the head that a child has gone.
func (r *Relay) remove(c *child, err error, ended bool) {
	if c.fault != nil {
		err, ended = c.fault, false
	}
	gone := &proto.Gone{Host: c.host, Ended: ended}
	if err != nil {
		gone.Err = err.Error()
	}
	r.flush()
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.reported {
		// Its last output was damaged. That must not be taken for news of a successor.
		if !r.inTree(c.host) {
			r.sendUp(0, gone)
		}
		return
	}
	if r.children[c.host] == c {
		delete(r.children, c.host)
	}
	if r.routes.to(c.host) == c {
		r.routes.remove(c.host)
	}
	r.sendUp(0, gone)
	c.reported = true
	close(c.gone)
}

// pass sends a child's message on to the head, or fails the link if it is bad.
func (r *Relay) pass(c *child, h proto.Header, m proto.Message) {
	if c.fault != nil {
		return // a failed link still delivers what had arrived
	}
	c.fault = r.learn(c, h, m)
	if c.fault != nil {
		c.link.Fail(c.fault)
	} else if !r.hold(h.Session, m) {
		r.Parent.Send(c.link.Last())
	}
}

// learn checks a child's message, and takes any news of the tree from it.
func (r *Relay) learn(c *child, h proto.Header, m proto.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.check(c, h, m); err != nil {
		return err
	}
	switch m := m.(type) {
	case *proto.Connected:
		r.routes.add(m.Host, h.From)
	case *proto.Gone:
		r.routes.remove(m.Host)
	}
	return nil
}

func (r *Relay) drop(host int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.children[host]; c != nil {
		c.drop()
	}
}

// finish ends the child in order. The caller holds the relay's mu.
func (c *child) finish() {
	if c.link == nil {
		c.stopDialing()
		return
	}
	m, _ := proto.Encode(proto.Header{}, &proto.Finish{}) // it is empty
	c.link.Send(m)
}
