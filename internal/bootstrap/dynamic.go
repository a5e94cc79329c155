package bootstrap

import (
	"bytes"
	endian "encoding/binary"
	"io"
	"os"

	"github.com/golaunch/golaunch/internal/setting"
)

// failureHint says why the binary may have failed to start on a host, or nothing.
// A shell that finds no loader says only that the program is "not found".
func (b *binary) failureHint() string {
	f, err := os.Open(b.path)
	if err != nil {
		return ""
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 64<<10)) // too little only loses the hint
	loader := interpreter(start)
	if loader == "" {
		return ""
	}
	return "it is dynamically linked, so the host needs " + loader + " and the same libraries as this one; " +
		"build it with CGO_ENABLED=0, or name a static golaunch with " + setting.Daemons.String()
}

// interpreter returns the loader that a 64-bit ELF program asks for, given the
// start of its file. A static program has none.
func interpreter(file []byte) string {
	const (
		fileHeader, programHeader = 64, 56 // their sizes
		ptInterp                  = 3
	)
	if len(file) < fileHeader || file[4] != 2 {
		return ""
	}
	var order endian.ByteOrder = endian.LittleEndian
	if file[5] == 2 {
		order = endian.BigEndian
	}
	from := func(offset uint64) []byte { return file[min(offset, uint64(len(file))):] }
	table := from(order.Uint64(file[32:]))
	for n := order.Uint16(file[56:]); n > 0 && len(table) >= programHeader; n, table = n-1, table[programHeader:] {
		if order.Uint32(table) == ptInterp {
			name, _, _ := bytes.Cut(from(order.Uint64(table[8:])), []byte{0})
			return string(name)
		}
	}
	return ""
}
