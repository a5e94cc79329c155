package bootstrap

import (
	endian "encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
)

// A cksum computes what the POSIX program of that name prints. It is the one
// checksum that every host has, and is cheap enough to run on every launch.
//
// It is the CRC of package crc32 with the bits in the other order, so mirroring
// the input and the result lets the processor's CRC instructions do the work.
type cksum struct {
	crc     uint32 // mirrored
	size    int64
	scratch [4096]byte
}

func (c *cksum) Write(p []byte) (int, error) {
	n := len(p)
	for len(p) > 0 {
		chunk := c.scratch[:min(len(p), len(c.scratch))]
		mirror(chunk, p[:len(chunk)])
		// Update inverts the state on entry and on exit; cksum does not.
		c.crc = ^crc32.Update(^c.crc, crc32.IEEETable, chunk)
		p = p[len(chunk):]
	}
	c.size += int64(n)
	return n, nil
}

// mirror reverses the bits of each byte. Every login waits for the checksum,
// so it takes eight bytes at a time. The race detector would check each singly,
// at half a second for every launch in the tests.
//
//go:norace
func mirror(dst, src []byte) {
	for ; len(src) >= 8; dst, src = dst[8:], src[8:] {
		endian.BigEndian.PutUint64(dst, bits.Reverse64(endian.LittleEndian.Uint64(src)))
	}
	for i, b := range src {
		dst[i] = bits.Reverse8(b)
	}
}

// String returns the checksum and the size, with a space between them.
func (c *cksum) String() string {
	// The checksum also covers the size, low byte first, without leading zeros.
	final := *c
	for n := c.size; n > 0; n >>= 8 {
		_, _ = final.Write([]byte{byte(n)})
	}
	return fmt.Sprintf("%d %d", ^bits.Reverse32(final.crc), c.size)
}
