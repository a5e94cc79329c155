package wire

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
)

func openPair(t *testing.T, parent, daemon end) (near, far *Conn) {
	t.Helper()
	near, err := parent.OpenConn()
	if err != nil {
		t.Fatal(err)
	}
	far, err = daemon.AcceptConn()
	if err != nil {
		t.Fatal(err)
	}
	return near, far
}

func TestTheNumberOfConnsIsBoundedUntilBothEndsClose(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		var near, far *Conn
		for range maxConns {
			near, far = openPair(t, parent, daemon)
		}
		for _, conn := range []*Conn{near, far} {
			_, err := parent.OpenConn()
			checkLoss(t, err, "1024 streams are open")
			_ = conn.Close()
			synctest.Wait()
		}
		openPair(t, parent, daemon)
	})
}

func TestClosedConnsLeaveNothingBehind(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		for i := range 300 { // more than yamux lets wait for an answer
			near, far := openPair(t, parent, daemon)
			_, _ = near.Write([]byte("unread"))
			if i%2 == 0 {
				_ = far.CloseWrite()
			}
			_, _ = near.Close(), far.Close()
			synctest.Wait()
		}
		if p, d := parent.session.NumStreams(), daemon.session.NumStreams(); p != 4 || d != 4 {
			t.Errorf("the ends keep %d and %d yamux streams", p, d)
		}
	})
}

func TestClosingAConnInterruptsItsReaderAndWriter(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		near, _ := openPair(t, parent, daemon)
		errs := make(chan error, 2)
		go func() { _, err := near.Read(make([]byte, 1)); errs <- err }()
		go func() { _, err := near.Write(make([]byte, maxWindow+1)); errs <- err }()
		synctest.Wait()
		if len(errs) > 0 {
			t.Fatal("a write did not wait for its reader")
		}
		_ = near.Close()
		for range cap(errs) {
			checkLoss(t, <-errs, "the stream was closed on this end")
		}
	})
}

func TestALostLinkGivesAConnItsDataAndThenTheCause(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		near, far := openPair(t, parent, daemon)
		_, _ = far.Write([]byte("data"))
		_ = daemon.conn.Close()
		got, err := io.ReadAll(near)
		if string(got) != "data" || !errors.Is(err, ErrPeerClosed) {
			t.Errorf("read %q, %v", got, err)
		}
		_, err = parent.OpenConn()
		checkLoss(t, err, "the connection was closed")
	})
}

func TestADaemonCannotOpenAStream(t *testing.T) {
	bubble(t, func(t *testing.T, parent, daemon end) {
		_, err := daemon.OpenConn()
		checkLoss(t, err, "a daemon cannot")
		_, _ = daemon.session.OpenStream()
		parent.expectLoss(t, "only its parent may")
	})
}
