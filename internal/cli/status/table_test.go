package status

import (
	"strings"
	"testing"

	"github.com/golaunch/golaunch/launcher"
)

func TestPastWorkersLeaveRoomForRunningRanks(t *testing.T) {
	past := make([]launcher.RankActivity, 2*rankRows)
	for i := range past {
		past[i].Job, past[i].Finalized = i+1, true
	}
	var master launcher.RankActivity
	master.Command = "master"
	rows := strings.Split(rankTable(&launcher.Snapshot{Groups: [][]launcher.RankActivity{past, {master}}}), "\n")
	if !strings.HasSuffix(rows[1], "master") {
		t.Errorf("the first rank is %q; want the one that runs", rows[1])
	}
}
