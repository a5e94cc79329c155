//go:build linux

package test

import (
	"slices"
	"strings"
	"testing"
)

func TestRanksExchangeValuesThroughPMI(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 16, "probe", "pmi", "init", "exchange", "finalize", "say=agreed")
		j.succeeds().prints(slices.Repeat([]string{"agreed"}, 16)...)
	})
}

func TestTwoProgramsInARowShareTheSocket(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 2, script("probe pmi init exchange finalize say=first && probe pmi init exchange finalize say=second")...)
		j.succeeds().prints("first", "first", "second", "second")
	})
}

func TestMissingKeyIsRefusedWithoutWaiting(t *testing.T) {
	everywhere(t, func(t *testing.T, p place) {
		j := p.golaunch(t, 1, "probe", "pmi", "init", "ask=cmd=get kvsname=KVS key=absent", "finalize").succeeds()
		if reply := j.stdout.String(); !strings.Contains(reply, "cmd=get_result") || !strings.Contains(reply, "rc=") || strings.Contains(reply, "rc=0") {
			j.fatalf("want a get_result whose rc is not 0")
		}
	})
}

func TestMalformedRequestFailsItsRank(t *testing.T) {
	for name, step := range map[string]string{
		"no fields":       "'send=what is this'",
		"binary":          "'send=\x01\xff\xfe'",
		"unknown command": "send=cmd=levitate",
		"put without key": "'send=cmd=put kvsname=KVS'",
		"oversized":       "endless",
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, p place) {
				j := p.golaunch(t, 4, except(2, "exec probe pmi init "+step+" hang", forever)...)
				j.exits(1).reports(p.blame(2, 4), "PMI")
			})
		})
	}
}
