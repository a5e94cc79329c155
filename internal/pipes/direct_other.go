//go:build !linux

package pipes

import "io"

// Direct returns conn.
func Direct(conn Conn) io.ReadWriter { return conn }
