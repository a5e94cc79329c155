package proc

import (
	"errors"
	"syscall"
	"time"
)

// A Mac can be the head of a job, but runs no ranks. It has no subreapers, so
// nothing could keep the promise that a rank's descendants end with the job.
var errNotLinux = errors.New("ranks run only on Linux, and this host runs macOS; name Linux hosts for them")

// BecomeSubreaper is the first step of keeper and daemon, so the rest of this
// file is only there for the compiler.
func BecomeSubreaper() (adopts bool, err error) { return false, errNotLinux }

// Set fails.
func (Mark) Set(int) error { return errNotLinux }

func CanMark() bool                              { return false }
func ContinueWhenOrphaned() *syscall.SysProcAttr { return nil }
func unblockSignals() error                      { return errNotLinux }
func nameThread(string)                          {}
func pin(int) (kill, release func())             { return func() {}, func() {} }
func Rename()                                    {}
func setFileLimit(syscall.Rlimit)                {}
func markOf(int) Mark                            { return 0 }

func timerSlack() time.Duration   { return 0 }
func setTimerSlack(time.Duration) {}
