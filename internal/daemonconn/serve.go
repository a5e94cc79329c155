package daemonconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/setting"
	"github.com/golaunch/golaunch/wire"
)

// exitWait is how long a daemon that has said everything may take to exit.
const exitWait = 2 * time.Second

// A Parent is where a daemon's messages and output go.
type Parent struct {
	Mergers [2]*output.Merger // for stdout and stderr

	// Receive gets each message. Until it returns, the link's Last is that one.
	Receive func(proto.Header, proto.Message)

	// AfterOutput, if set, gets the message of each [Mark] in place of the merger,
	// once the merger has taken or abandoned the output before it. It is called
	// from the goroutine of each of the two streams, possibly after Gone.
	AfterOutput func(proto.Header, proto.Message)

	// Reconnecting, if set, is called when a resumable link breaks, and when it
	// is restored. It is never called after Gone.
	Reconnecting func(restored bool, cause error)

	// Gone is called when the link has ended, with nil if it did so in order.
	// Should the remaining output then prove damaged, Gone is called again.
	//
	// Ended says that the daemon is known to be dead, or to have seen the end of
	// its link. Otherwise its ranks may run until it notices.
	Gone func(err error, ended bool)
}

// Serve reads a link from Dial, and closes it when the daemon or ctx ends.
// It returns when the daemon's output has been delivered.
func (d *Daemon) Serve(ctx context.Context, link *wire.Link, p Parent) {
	defer context.AfterFunc(ctx, func() { _ = link.Close() })()
	defer d.closeLines()
	var tasks sync.WaitGroup
	var outputErrs [2]error
	for i, stream := range []*wire.Stream{link.Stdout, link.Stderr} {
		tasks.Go(func() {
			var lines *os.File
			if stream == link.Stdout {
				lines = d.lines
			}
			outputErrs[i] = p.copyOutput(stream, i+1, lines)
			if outputErrs[i] != nil {
				link.Fail(outputErrs[i])
			}
		})
	}
	stopReconnecting := d.keepConnected(ctx, link, &tasks, p.Reconnecting)
	err := receiveAll(link, p.Receive)
	loginErr := stopReconnecting()
	if !errors.Is(err, io.EOF) {
		if loginErr != nil { // not wrapped, since it says nothing of how the link ended
			err = fmt.Errorf("%w; the last login failed: %v", err, loginErr)
		}
		closeErr := link.Close()
		p.Gone(d.explainLoss(err, closeErr), d.hasEnded(err, closeErr))
		tasks.Wait()
		return
	}
	// The output was sent before that last message, so it has all arrived.
	answered := true
	if d.finisher != nil && d.Setup.Reconnect == 0 { // to close the link is answer enough
		d.finisher.Finished()
	} else {
		link.End()
		select {
		case <-link.Done():
		case <-time.After(exitWait):
			answered = false
		}
	}
	_ = link.Close() // the daemon has said all that matters
	if !answered && d.Setup.Reconnect > 0 {
		d.dismiss(ctx)
	}
	p.Gone(nil, true)
	tasks.Wait()
	for _, err := range outputErrs {
		if err != nil {
			p.Gone(err, true)
			return
		}
	}
}

// receiveAll returns the error that ends a link's messages.
func receiveAll(link *wire.Link, receive func(proto.Header, proto.Message)) error {
	for {
		h, m, err := proto.Receive(link)
		if err != nil {
			return err
		}
		receive(h, m)
	}
}

// explainLoss adds the daemon's last output to the error of its link, or else advice.
func (d *Daemon) explainLoss(err, closeErr error) error {
	err = explain(d.nameTimeout(err), closeErr, d.stderr)
	if d.Setup.Remote && !d.Lent && d.Setup.Reconnect == 0 && len(d.stderr.Lines(1)) == 0 {
		err = fmt.Errorf("%w; check the host and its network, or ride out such breaks with %v", err, setting.Reconnect)
	}
	return err
}

// nameTimeout adds to an error of a link which setting has judged a silence too long.
func (d *Daemon) nameTimeout(err error) error {
	silence, ok := errors.AsType[wire.SilenceError](err)
	if !ok {
		return err
	}
	relation := "is"
	if d.Setup.Patience > 0 {
		relation = "is more than"
	}
	return errors.New(strings.Replace(err.Error(), silence.Error(), fmt.Sprintf("%v, which %s the %v", silence, relation, setting.HostTimeout), 1))
}

// hasEnded reports whether the errors of a link show that its daemon knows of the end.
func (d *Daemon) hasEnded(err, closeErr error) bool {
	if errors.Is(err, errGone) {
		return true
	}
	// A socket within the host is reset if its other end is closed with data unread.
	if !d.Setup.Remote && errors.Is(err, syscall.ECONNRESET) {
		return true
	}
	// A remote shell closes its output also when it loses its own connection.
	// For that, ssh exits with 255.
	if exit, ok := errors.AsType[*exec.ExitError](closeErr); ok && d.Setup.Remote && (exit.ExitCode() == 255 || !exit.Exited()) {
		return false
	}
	return errors.Is(err, wire.ErrPeerClosed)
}
