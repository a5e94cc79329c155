//go:build linux

package simulation

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/netip"
	"time"

	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/wire"
)

// A daemon stands in for package rankd. It is one goroutine, and starts no process.
type daemon struct {
	site  *site
	depth int

	*proto.Setup
	link    *wire.Link
	mergers [2]*output.Merger
	relay   *relay.Relay
	node    *exchange.Node
	session int
	job     *proto.Prepare
	ranks   []*rank

	sampled  bool
	checksum uint32
	launched time.Time
}

// serve is the life of one host.
func (s *site) serve(conn io.ReadWriteCloser, depth int) {
	defer conn.Close()
	d := &daemon{site: s, depth: depth}
	// What the bootstrap says on finding the daemon in its cache.
	_, _ = io.WriteString(conn, "golaunch-boot: exec simulated\n") // the handshake fails too
	var err error
	d.link, err = wire.Accept(conn)
	if err == nil {
		err = d.run()
	}
	if err != nil {
		s.fail(fmt.Errorf("a simulated host failed: %w", err))
	}
	s.record(d)
}

func (d *daemon) run() error {
	defer d.link.Close()
	_, first, err := proto.Receive(d.link)
	if err != nil {
		return err
	}
	d.setUp(first.(*proto.Setup))
	if err = d.handleAll(); err != nil {
		d.site.fail(fmt.Errorf("%s: %w", d.Name, err)) // before others fail for the lack of us
		d.link.Fail(err)
		d.relay.Drop()
	}
	d.relay.Wait()
	err = errors.Join(err, d.mergers[0].Close(), d.mergers[1].Close(), d.link.Stdout.End(), d.link.Stderr.End())
	d.link.End()
	_, _, _ = d.link.Receive() // the parent's answer
	return err
}

func (d *daemon) setUp(setup *proto.Setup) {
	d.Setup, d.sampled = setup, d.site.inSample(setup.Host)
	d.link.Watch(d.Timeout)
	for i, stream := range []*wire.Stream{d.link.Stdout, d.link.Stderr} {
		stream.Compress = true
		d.mergers[i] = output.NewMerger(stream, output.Records, func(error) {}) // Close tells
	}
	d.relay = relay.New(relay.Options{
		Host: d.Host, Parent: d.link, Mergers: d.mergers, Log: discard, Shipper: d.site.shipper,
		Open: func(ctx context.Context, _ *proto.Setup, _ string, _ io.Writer) (io.ReadWriteCloser, error) {
			return d.site.login(ctx, d.depth+1)
		},
	})
	d.node = exchange.NewNode(exchange.Host{Run: d.Pool, Index: d.Host, Name: d.Name, Send: d.send})
}

func (d *daemon) send(m proto.Message) { d.relay.Send(d.session, m) }

var shareKind = proto.Kind(&proto.Share{})

// decode sums the data of barriers, and outside the sample drops it.
func (d *daemon) decode(kind byte, payload []byte) (proto.Header, proto.Message, error) {
	if kind == shareKind {
		d.checksum = crc32.Update(d.checksum, crc32.IEEETable, payload)
		if !d.sampled {
			return proto.Header{}, &proto.Share{}, nil
		}
	}
	return proto.Decode(kind, payload)
}

// handleAll handles the head's messages up to Finish.
func (d *daemon) handleAll() error {
	for {
		kind, payload, err := d.relay.Receive()
		if err != nil {
			return err
		}
		h, m, err := d.decode(kind, payload)
		if err != nil {
			return err
		}
		switch m := m.(type) {
		case *proto.Open:
			d.session = h.Session
		case *proto.Close, *proto.Forget:
		case *proto.Prepare:
			d.prepare(m)
		case *proto.Start:
			err = d.start()
		case *proto.Release:
			d.node.Deliver(m)
			err = d.end()
		case *proto.Finish:
			return nil
		default:
			if !d.node.Deliver(m) {
				err = fmt.Errorf("unexpected %#v", m)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (d *daemon) prepare(p *proto.Prepare) {
	d.job = p
	for _, member := range d.node.AddJob(p) {
		d.ranks = append(d.ranks, newRank(member, d.site.ValueSize))
	}
	addr := netip.AddrFrom4([4]byte{10, byte(d.Host >> 16), byte(d.Host >> 8), byte(d.Host)})
	d.send(&proto.Prepared{
		Job: p.Job, Name: d.Name,
		Addrs: []string{"127.0.0.1/8", addr.String() + "/8"}, LoginAddr: addr.String(),
	})
}

// start takes the ranks as far as the barrier.
func (d *daemon) start() error {
	for _, r := range d.ranks {
		d.send(&proto.Progress{Proc: r.Proc, Stage: proto.Started, Pid: 1})
		if err := r.enter(); err != nil {
			return err
		}
	}
	d.launched = time.Now()
	if d.site.Hosts == 1 { // the barrier has not left the host
		return d.end()
	}
	return nil
}

// end takes the ranks from the barrier to their exit. Each prints one line.
func (d *daemon) end() error {
	var lines []output.Piece
	for i, r := range d.ranks {
		if err := r.leave(d.sampled && i == 0); err != nil {
			return err
		}
		from := output.Origin{Job: r.Proc.Job, Rank: r.Proc.Rank, FD: 1}
		lines = append(lines, output.Piece{From: from, Data: fmt.Appendln(nil, "rank", from.Rank, "is done"), End: true})
		r.Exit()
		d.send(&proto.Exited{Proc: r.Proc})
	}
	err := d.mergers[0].NewFeed().Put(lines)
	d.relay.SendAfterOutput(d.session, &proto.OutputDone{Restart: d.job.Restart, Job: d.job.Job})
	return err
}
