package control

import "testing"

func TestBlame(t *testing.T) {
	rank := func(consequence bool) *Failure {
		f := &Failure{Kind: RankFailed, Rank: new(RankFailure)}
		f.Rank.Consequence = consequence
		return f
	}
	var (
		culprit, another = rank(false), rank(false)
		victim, victim2  = rank(true), rank(true)
		ofGloo, ofPipe   = rank(true), rank(true)
		host             = &Failure{Kind: HostsFailed}
		stop             = &Failure{Kind: Interrupted}
		timeout          = &Failure{Kind: TimedOut}
	)
	ofGloo.Rank.Exception.Message, ofPipe.Rank.Exception.Type = "[gloo/pair.cc:1] Connection closed by peer", "BrokenPipeError"
	for _, test := range []struct {
		name     string
		failures []*Failure
		want     *Failure
	}{
		{"success has no cause", nil, nil},
		{"the first of two culprits", []*Failure{culprit, another}, culprit},
		{"a culprit before a lost host", []*Failure{culprit, host}, culprit},
		{"a culprit after its victims", []*Failure{victim, victim2, culprit, another}, culprit},
		{"a lost host after its victim", []*Failure{victim, host, culprit}, host},
		{"the first victim for want of a culprit", []*Failure{victim, victim2}, victim},
		{"a pipe of its own after a lost peer", []*Failure{ofGloo, victim, ofPipe}, ofPipe},
		{"the user before a failure", []*Failure{stop, culprit}, stop},
		{"the time limit before a failure", []*Failure{timeout, host}, timeout},
		{"not a link that the user's stop dropped", []*Failure{victim, stop, host}, victim},
	} {
		if got := blame(test.failures); got != test.want {
			t.Errorf("%s: blamed %+v, want %+v", test.name, got, test.want)
		}
	}
}
