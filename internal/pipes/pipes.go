// Package pipes makes and tunes the pipes and sockets between processes.
package pipes

// DefaultSize is what a pipe holds until it is widened. A read or write of that
// much shows that the pipe is what limits the flow.
const DefaultSize = 64 << 10
