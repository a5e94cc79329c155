package lease

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golaunch/golaunch/internal/control"
	"github.com/golaunch/golaunch/internal/hostlist"
	"github.com/golaunch/golaunch/internal/placement"
	"github.com/golaunch/golaunch/internal/pool"
	"github.com/golaunch/golaunch/internal/proto"
)

func TestClosingPoolWaitsForAJobOnlyWhileThatAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(pool.Config{Hosts: []control.Host{{Host: hostlist.Host{Name: "h0", Slots: 1}}}, Log: slog.New(slog.DiscardHandler)}, Options{})
		p.connect = func([]int) {} // the test grants the job instead
		s, err := Connect(p.Dial, "")
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		go s.Ask(&Request{Placement: placement.Request{
			Hosts: []placement.Host{{Slots: 1}}, Programs: []placement.Program{{App: proto.App{Args: []string{"a.out"}}}},
		}}, func(Notice) {})
		synctest.Wait()
		p.mu.Lock()
		p.queue[0].grant = new(Grant)
		p.mu.Unlock()

		go p.Close()
		for range time.Hour / DelayInterval {
			time.Sleep(DelayInterval)
			s.Delay()
		}
		if p.open.Err() != nil {
			t.Error("the pool has given up on a job that asks for time")
		}
		<-p.Done()
		if err := (&daemonLink{session: s}).cutOff(); err.Error() != errClosed.Error() {
			t.Errorf("the job's links end with: %v", err)
		}
	})
}
