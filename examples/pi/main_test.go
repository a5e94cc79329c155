package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/launcher"
)

// rankVar makes a copy of the test binary run the example.
const rankVar = "PI_TEST_RANK"

func TestMain(m *testing.M) {
	launcher.Init()
	if os.Getenv(rankVar) != "" {
		main()
		return
	}
	m.Run()
}

func TestEveryRankArrivesAtPi(t *testing.T) {
	t.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0") // or each process takes a second to exit
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	job := launcher.Command(t.Context(), self)
	job.Ranks, job.ForceEnv = 4, []string{rankVar + "=1"}
	job.Stdout, job.Stderr = &out, &out
	if err := job.Run(); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for rank := range job.Ranks {
		want := fmt.Sprintf(`(?m)^rank %d of 4: my part is 0\.78539\d, and pi is 3\.141592654$`, rank)
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no line matches %s in:\n%s", want, &out)
		}
	}
}
