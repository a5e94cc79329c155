// Package simulated lets the simulation of a large job run the daemon's own
// code, which package rankd does not export, on hosts that have no processes.
package simulated

import (
	"io"

	"github.com/golaunch/golaunch/internal/relay"
	"github.com/golaunch/golaunch/pmi"
)

// Serve is the life of one host's daemon. It is set by package rankd, which the
// caller must import.
var Serve func(conn io.ReadWriteCloser, h Host) error

// A Host is what a simulated daemon has in place of an operating system.
type Host struct {
	// Relay says how the daemon reaches its children: in Open, Shipper and Omit.
	Relay relay.Options

	// Start returns a rank's program.
	Start func(pmi.Rank) Program
}

// A Program is a rank that speaks PMI-1. It is given each reply, and at first
// none. It returns its next request or, if it is done, its output. It then
// exits with status 0. The programs of one host are called one at a time.
type Program func(reply []byte) (text []byte, done bool)
