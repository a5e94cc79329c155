// Package pipes tunes pipes that carry a flood of output.
package pipes

// DefaultSize is what a pipe holds until it is widened. A read or write of that
// much shows that the pipe is what limits the flow.
const DefaultSize = 64 << 10
