package launcher_test

import (
	"os"
	"testing"

	"github.com/golaunch/golaunch/launcher"
)

func TestMain(m *testing.M) {
	launcher.Init()
	// Otherwise each daemon sleeps for a second as it exits.
	_ = os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0")
	m.Run()
}
