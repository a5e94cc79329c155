package launcher_test

import (
	"os"
	"testing"

	"github.com/golaunch/golaunch/launcher"
)

const workerArg = "be-a-worker"

func TestMain(m *testing.M) {
	launcher.Init()
	if len(os.Args) == 2 && os.Args[1] == workerArg {
		serveAsWorker()
	}
	// Otherwise each daemon sleeps for a second as it exits.
	_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
	m.Run()
}
