package status

import "github.com/golaunch/golaunch/internal/lease"

// Pool returns the status of the pool that [JoinPool] would join.
func Pool(name string) (lease.Status, error) {
	return lease.Query(dialPool(userDir().poolSocket(name)), summaryWait)
}
