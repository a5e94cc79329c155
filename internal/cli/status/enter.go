package status

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/golaunch/golaunch/internal/remoteio"
)

// maxEntered leaves most of a link's streams to the job.
const maxEntered = 64

// An enterRequest makes the connection, after its view, a stream of package
// remoteio to a rank's host. That starts with the caller, so nothing follows
// the request or the view at once, and neither end can read too far.
type enterRequest struct{ Rank, Version int }

var errOtherRelease = errors.New("its head is another release of golaunch; enter it with the one that started it")

// Enter returns a stream on which to run a command beside a rank of a job.
func Enter(number, rank int) (io.ReadWriteCloser, error) {
	conn, _, err := dialNamed(userDir(), number)
	if err != nil {
		return nil, err
	}
	view, err := askToEnter(conn, rank)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it does not answer; if it is suspended, continue it with fg or kill -CONT %d", number)
	case err != nil:
		err = ErrNoJob // it has just ended
	case view.Err != "":
		err = errors.New(view.Err)
	case !view.Entered:
		err = errOtherRelease
	default:
		return conn, nil
	}
	conn.Close()
	return nil, err
}

func askToEnter(conn net.Conn, rank int) (view jobView, err error) {
	defer func() { _ = conn.SetDeadline(time.Time{}) }() // fails only once closed
	_ = conn.SetDeadline(time.Now().Add(summaryWait))
	if err := json.NewEncoder(conn).Encode(request{View: true, Enter: &enterRequest{rank, remoteio.Version}}); err != nil {
		return view, err
	}
	lines := bufio.NewReader(conn)
	if _, err := lines.ReadBytes('\n'); err != nil { // the summary
		return view, err
	}
	_ = conn.SetDeadline(time.Now().Add(viewWait))
	line, err := lines.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &view)
	}
	return view, err
}

// serveEnter returns when the caller has gone, or conn is closed.
func (s *server) serveEnter(ctx context.Context, conn *net.UnixConn, req *enterRequest) {
	defer s.entered.Add(-1)
	host, err := s.openCommand(ctx, req, s.entered.Add(1))
	if err != nil {
		_ = json.NewEncoder(conn).Encode(jobView{Err: err.Error()})
		return
	}
	_ = json.NewEncoder(conn).Encode(jobView{Entered: true})
	_ = conn.SetDeadline(time.Time{})
	remoteio.Splice(conn, host)
}

func (s *server) openCommand(ctx context.Context, req *enterRequest, count int32) (io.ReadWriteCloser, error) {
	if req.Version != remoteio.Version {
		return nil, errOtherRelease
	} else if count > maxEntered {
		return nil, fmt.Errorf("%d commands run in it already; end one", maxEntered)
	}
	const wait = viewWait * 3 / 4 // so that the caller is still there to be told
	ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("no answer within %v; try again when the host's link is back", wait))
	defer cancel()
	return s.enter(ctx, req.Rank)
}
