//go:build linux

package rankd

import (
	"net"
	"path/filepath"
	"testing"
)

func TestSocketIsBoundOnlyWhileAProcessHasIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	l.SetUnlinkOnClose(false)
	before := isBound(path)
	l.Close()
	if after := isBound(path); !before || after {
		t.Errorf("that it is bound is %v, and after its close %v", before, after)
	}
}
