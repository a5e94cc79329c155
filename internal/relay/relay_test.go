package relay

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/internal/output"
	"github.com/golaunch/golaunch/internal/proto"
)

func (t *tree) expectGone(host, parent int, words string, ended bool) {
	t.Helper()
	m := expect[proto.Gone](t, parent)
	if m.Host != host || m.Ended != ended || !strings.Contains(m.Err, words) || words == "" && m.Err != "" {
		t.Fatalf("got %+v; want host %d, %q and Ended %v", m, host, words, ended)
	}
}

func (t *tree) print(host int, text string) {
	piece := output.Piece{From: output.Origin{Rank: host, FD: 1}, Data: []byte(text)}
	if err := t.hosts[host].Mergers[0].NewFeed().Put([]output.Piece{piece}); err != nil {
		t.Fatal(err)
	}
}

func TestMessagesReachOnlyTheHostsThatTheyName(t *testing.T) {
	tr := newTree(t, 0, 1, 1, 0)
	tr.send(&proto.Cancel{}, 2, 4, 77)
	for _, host := range []int{2, 4} {
		if m := await(t, tr.hosts[host].received); proto.Kind(m) != proto.Kind(&proto.Cancel{}) {
			t.Errorf("host %d received %T", host, m)
		}
	}
	tr.checkAlive(0, 1, 2, 3, 4)
}

func TestAMarkReachesTheHeadOnceInEachStream(t *testing.T) {
	tr := newTree(t, 0, 1)
	tr.print(2, "line\nunfinished")
	want := proto.OutputDone{Restart: 1, Job: 2}
	tr.hosts[2].SendAfterOutput(3, &want)
	for range 2 {
		if e := await(t, tr.marks); e.Header != (proto.Header{Session: 3, From: 2}) || *e.Message.(*proto.OutputDone) != want {
			t.Errorf("got the mark %+v, %+v", e.Header, e.Message)
		}
	}
	tr.cut(0) // what came before the mark is safe with the head
	tr.tasks.Wait()
	if got := tr.stdout.String(); got != "line\nunfinished" || len(tr.marks) > 0 {
		t.Errorf("the output is %q, with %d more marks", got, len(tr.marks))
	}
}

func TestAnOversizedMarkIsReported(t *testing.T) {
	tr := newTree(t)
	tr.hosts[0].SendAfterOutput(1, &proto.Notice{Text: strings.Repeat("x", output.MaxMark)})
	if m := expect[proto.DaemonError](tr, 0); !strings.Contains(m.Text, "exceeds the limit") {
		t.Errorf("got %q", m.Text)
	}
}

func TestDropEndsAChildAndThoseBehindIt(t *testing.T) {
	tr := newTree(t, 0, 1, 2, 1)
	tr.send(&proto.Drop{Host: 2}, 1)
	tr.expectGone(2, 1, "closed on this end", false)
	for _, host := range []int{2, 3} {
		if await(t, tr.hosts[host].ended) == nil {
			t.Errorf("host %d ended in order", host)
		}
	}
	// No relay has kept a route, so both can join elsewhere.
	for _, host := range []int{2, 3} {
		setup := tr.setup(host)
		setup.Generation++
		tr.dial(setup, 0)
	}
	tr.send(&proto.Drop{Host: 77}, 1)
	tr.checkAlive(0, 1, 2, 3, 4)
}

func TestDropEndsADial(t *testing.T) {
	tr := newTree(t, 0)
	tr.send(&proto.Dial{Setup: tr.setup(unreachable)}, 1)
	tr.send(&proto.Drop{Host: unreachable}, 1)
	tr.expectGone(unreachable, 1, context.Canceled.Error(), false)
}

func TestASecondDialReplacesAChild(t *testing.T) {
	tr := newTree(t, 0, 1)
	setup := tr.setup(2)
	setup.Generation++
	tr.send(&proto.Dial{Setup: setup}, 1)
	tr.expectGone(2, 1, "closed on this end", false)
	tr.awaitConnected(2, 1)
	tr.checkAlive(2)
}

func TestABadDialIsRefused(t *testing.T) {
	tr := newTree(t, 0, 1)
	for words, setup := range map[string]proto.Setup{"host 0 is in": tr.setup(0), "host 2 is in": tr.setup(2), "too short": {Host: 3}} {
		tr.send(&proto.Dial{Setup: setup}, 0)
		tr.expectGone(setup.Host, 0, words, false)
	}
	tr.checkAlive(0, 1, 2)
}

func TestAChildThatDiesIsKnownToHaveEnded(t *testing.T) {
	tr := newTree(t, 0, 1)
	tr.cut(2)
	tr.expectGone(2, 1, "the connection was closed", true)
}

func TestABadMessageFailsOnlyItsSender(t *testing.T) {
	// Host 2 sends it. Its parent is 1, its child 3, and 4 is its sibling.
	for name, c := range map[string]struct {
		from  int
		m     proto.Message
		words string
	}{
		"from a sibling":          {4, &proto.Exited{}, "bad Exited message: host 4 is not reached through it"},
		"from the relay":          {1, &proto.Exited{}, "host 1 is not reached"},
		"from no host":            {-1, &proto.Log{}, "host -1 is not reached"},
		"connects a sibling":      {2, &proto.Connected{Host: 4}, "host 4 is in the tree already"},
		"connects the relay":      {2, &proto.Connected{Host: 1}, "host 1 is in the tree already"},
		"connects itself":         {3, &proto.Connected{Host: 2}, "host 2 is in the tree already"},
		"connects no host":        {2, &proto.Connected{Host: -5}, "there is no host -5"},
		"loses a sibling":         {2, &proto.Gone{Host: 4}, "host 4 is no child"},
		"loses the relay":         {2, &proto.Gone{Host: 1}, "host 1 is no child"},
		"loses itself":            {2, &proto.Gone{Host: 2}, "host 2 is no child"},
		"reconnects to a sibling": {2, &proto.Reconnecting{Host: 4}, "host 4 is no child"},
		"fences for a sibling":    {2, &proto.Fence{Hosts: []int{2, 3, 4}}, "bad Fence message: host 4"},
		"fences for too many":     {2, &proto.Fence{Hosts: []int{2}, Members: proto.Set{{Count: 2}}, Entered: 3}, "3 ranks cannot have entered"},
		"forwards":                {2, &proto.Forward{Hosts: []int{0}}, "only a parent"},
		"dials":                   {2, &proto.Dial{}, "only a parent"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTree(t, 0, 1, 2, 1)
			tr.hosts[2].Parent.Send(tr.encode(c.from, c.m))
			tr.hosts[2].Send(0, &proto.Log{}) // must not be passed on
			tr.expectGone(2, 1, c.words, false)
			tr.checkAlive(0, 1, 4)
		})
	}
}

func TestPartsOfABarrierComeBeforeWhatEndsThem(t *testing.T) {
	for name, end := range map[string]func(*tree){
		"Cleared": func(tr *tree) { tr.hosts[2].Send(1, &proto.Cleared{}) },
		"Gone":    func(tr *tree) { tr.send(&proto.Finish{}, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTree(t, 0, 1)
			tr.hosts[2].Send(1, &proto.Fence{Hosts: []int{2}, Key: "k", Members: proto.Set{{Count: 2}}, Entered: 1})
			end(tr)
			if m := expect[proto.Fence](tr, 0); !slices.Equal(m.Hosts, []int{2}) || m.Entered != 1 {
				t.Errorf("got %+v", m)
			}
			if got := fmt.Sprintf("%T", await(t, tr.messages).Message); got != "*proto."+name {
				t.Errorf("then came a %s", got)
			}
		})
	}
}

func TestFinishEndsOneBranchWhileTheRestGoesOn(t *testing.T) {
	tr := newTree(t, 0, 1, 2, 1)
	tr.print(3, "last line\n")
	tr.send(&proto.Finish{}, 2)
	tr.expectGone(3, 2, "", true)
	tr.expectGone(2, 1, "", true)
	for _, host := range []int{2, 3} {
		if err := await(t, tr.hosts[host].ended); err != nil {
			t.Errorf("host %d ended with %v", host, err)
		}
	}
	tr.dial(tr.setup(5), 1)
	tr.checkAlive(0, 1, 4, 5)
	tr.send(&proto.Finish{}, 0)
	tr.tasks.Wait()
	if got := tr.stdout.String(); got != "last line\n" {
		t.Errorf("the output is %q", got)
	}
}

func TestALoginWithNoSignatureOrNoCallIsHarmless(t *testing.T) {
	tr := newTree(t)
	tr.send(&proto.Login{Call: proto.Call{ID: 7}}, 0)
	failed := make(chan error)
	go func() {
		_, err := tr.hosts[0].sign(t.Context(), 1, "data")
		failed <- err
	}()
	tr.send(&proto.Login{Call: expect[proto.Sign](tr, 0).Call}, 0)
	if err := await(t, failed); err == nil || !strings.Contains(err.Error(), "0 signatures") {
		t.Errorf("got %v", err)
	}
}
