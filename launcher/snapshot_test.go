package launcher

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// spinningRanks returns n ranks, four to a host, that are all alike but for their CPU use.
func spinningRanks(n int) []RankActivity {
	ranks := make([]RankActivity, n)
	for i := range ranks {
		ranks[i] = RankActivity{
			Rank: i, Host: fmt.Sprint("node", i/4), Pid: 100 + i, Command: "ring",
			Activity: ActivityRunning, CPU: 90 + i%10, Initialized: true,
		}
	}
	return ranks
}

func TestTheOddRankComesFirst(t *testing.T) {
	for want, change := range map[string]func(*RankActivity){
		"rank 9 on node2 is stopped (ring, pid 109, 99% CPU)":  func(k *RankActivity) { k.Activity = ActivityStopped },
		"rank 9 on node2 is sleeping (ring, pid 109, 0% CPU)":  func(k *RankActivity) { k.Activity, k.CPU = ActivitySleeping, 0 },
		"rank 9 on node2 is running (cp,":                      func(k *RankActivity) { k.Command = "cp" },
		"rank 9 on node2 has exited":                           func(k *RankActivity) { k.Activity = ActivityExited },
		"rank 9 on node2 has finalized MPI":                    func(k *RankActivity) { k.Finalized = true },
		"rank 9 on node2 has not reached MPI_Init":             func(k *RankActivity) { k.Initialized, k.Late = false, true },
		"rank 9 on node2 has not reached a barrier":            func(k *RankActivity) { k.Late = true },
		"rank 9 could not be seen: no answer from host node2;": func(k *RankActivity) { k.Activity, k.Command = ActivityUnknown, "" },
		"rank 9 on node2 could not be seen: /proc hides":       func(k *RankActivity) { k.Activity = ActivityUnknown },
		"rank 9 on node2 is blocked in the kernel (ring, pid 109, in nfs_wait,": func(k *RankActivity) {
			k.Activity, k.KernelWait = ActivityBlocked, "nfs_wait"
		},
	} {
		ranks := spinningRanks(16)
		change(&ranks[9])
		got := newSnapshot(ranks).String()
		if !strings.HasPrefix(got, want) || !strings.HasSuffix(got, "\nranks 0-8, 10-15 on 4 hosts are running (ring, 90-98% CPU)\n") {
			t.Errorf("got\n%swant it to start with\n%s", got, want)
		}
	}
}

func TestLateRanksLeadHoweverManyTheyAre(t *testing.T) {
	ranks := spinningRanks(16)
	for i := range ranks {
		ranks[i].Waiting, ranks[i].Late = i == 0, i != 0
	}
	if groups := newSnapshot(ranks).Groups; len(groups) != 2 || len(groups[0]) != 15 {
		t.Errorf("the groups are %v", groups)
	}
}

func TestTheRarestStackLeadsAmongRanksThatLookAlike(t *testing.T) {
	ranks := spinningRanks(4)
	for i := range ranks {
		ranks[i].Stack = "MPI_Barrier\nmain"
	}
	ranks[2].Stack = "MPI_Recv\nmain"
	s := newSnapshot(ranks)
	if want := "stack of rank 2:\n  MPI_Recv\n  main\nstack of ranks 0-1, 3:\n  MPI_Barrier\n  main\n"; !strings.HasSuffix(s.String(), want) {
		t.Errorf("got\n%swant it to end with\n%s", s, want)
	}
	data, err := json.Marshal(s)
	if err != nil || strings.Count(string(data), "MPI_Barrier") != 1 || strings.Count(string(data), `"stack":1`) != 3 {
		t.Errorf("the JSON is %s, %v", data, err)
	}
}

func TestAHangFitsOneScreenAtAnySize(t *testing.T) {
	ranks := spinningRanks(20000)
	for i := range ranks {
		ranks[i].Command, ranks[i].Stack = fmt.Sprint("tool", i%100), strings.Repeat(fmt.Sprintln("frame", i%1000), 48)
	}
	report := &Report{Err: &HangError{ErrTimeout, newSnapshot(ranks)}}
	lines := strings.Split(strings.TrimSpace(report.String()), "\n")
	for _, line := range lines {
		if len(lines) > 23 || len(line) > lineWidth {
			t.Fatalf("the report is too large:\n%s", report)
		}
	}
}

func TestChanceOfBeingSeenAsleepPutsNoStackFirst(t *testing.T) {
	ranks := spinningRanks(4)
	for i := range ranks {
		ranks[i].Stack = strings.Repeat("poll\n", frameLines) + "train"
	}
	ranks[0].Activity, ranks[2].Stack = ActivitySleeping, strings.Repeat("poll\n", frameLines)+"save"
	text := newSnapshot(ranks).String()
	if odd, usual := strings.Index(text, "... save"), strings.Index(text, "... train"); odd < 0 || usual < odd {
		t.Errorf("got\n%s", text)
	}
}
