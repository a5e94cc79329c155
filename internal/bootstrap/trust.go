package bootstrap

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// This file is a cached copy's part in being trusted. The script skips its checksum
// only if a stamp beside it says that its last launch ended well, and empties that stamp.

const stampPrefix = "ok-"

// selfCheckAfter spares a short job the check, which takes some 30 ms of CPU time from its ranks.
const selfCheckAfter = 5 * time.Second

// cachedName returns the name under which this program was started, if that is a cached copy's.
func cachedName() (name string, ok bool) {
	name = filepath.Base(os.Args[0])
	hash, ok := strings.CutPrefix(name, "golaunch-")
	return name, ok && len(hash) == 32 && strings.Trim(hash, "0123456789abcdef") == ""
}

// removeSelf acts once, since a good copy may have taken the place by the next check.
var removeSelf = sync.OnceFunc(func() {
	_ = os.Remove(os.Args[0]) // or else a checksum finds it, sooner or later
})

// checkName removes this program if it is a cached copy whose name is not that of id.
func checkName(id identity) error {
	if name, ok := cachedName(); ok && name != id.name {
		removeSelf()
		host, _ := os.Hostname() // which is not the one that is being logged in to
		return fmt.Errorf("the cached daemon %s on %s is damaged, and has been removed; the next launch replaces it", os.Args[0], host)
	}
	return nil
}

// WatchCopy is for a keeper, and does nothing unless that is a cached copy. It returns
// a function to call if all has ended well, which has the next launch trust the copy.
// In a job that lasts, the copy is checked meanwhile, since a disk can change it unseen.
func WatchCopy(log *slog.Logger) (trust func()) {
	name, ok := cachedName()
	if !ok {
		return func() {}
	}
	time.AfterFunc(selfCheckAfter, func() {
		if _, err := newBinary(ownPath, ownPlatform()).identity.Get(); err != nil { // which calls checkName
			log.Error(err.Error())
		}
	})
	return func() {
		running, err1 := os.Stat(ownPath)
		cached, err2 := os.Stat(os.Args[0])
		if err1 == nil && err2 == nil && os.SameFile(running, cached) {
			_ = os.WriteFile(filepath.Join(filepath.Dir(os.Args[0]), stampPrefix+name), []byte("\n"), 0o600) // or else it is checked
		}
	}
}
