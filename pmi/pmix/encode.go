package pmix

import (
	"encoding/binary"

	"github.com/golaunch/golaunch/pmi"
)

// A message is an encoding under construction. Its methods append one item
// each, so that a chain of calls reads like the layout.
type message []byte

func (m message) u8(v uint8) message   { return append(m, v) }
func (m message) u16(v uint16) message { return binary.BigEndian.AppendUint16(m, v) }
func (m message) u32(v uint32) message { return binary.BigEndian.AppendUint32(m, v) }
func (m message) u64(v uint64) message { return binary.BigEndian.AppendUint64(m, v) }

func (m message) raw(s string) message { return append(m, s...) }

// one starts a field of a single item.
func (m message) one() message { return m.u32(1) }

// list starts a LIST of n items.
func (m message) list(n int) message {
	m = m.one().size(n)
	if n == 0 {
		return m
	}
	return m.u32(uint32(n))
}

func (m message) size(n int) message      { return m.u16(typeU64).u64(uint64(n)) }
func (m message) string(s string) message { return m.u32(uint32(len(s) + 1)).raw(s).u8(0) }
func (m message) bytes(b []byte) message  { return append(m.size(len(b)), b...) }
func (m message) value(v value) message   { return append(m.u16(v.kind), v.item...) }
func (m message) info(i info) message     { return m.string(i.key).u32(i.flags).value(i.value) }

func (m message) proc(p pmi.Proc) message {
	if p.Rank == pmi.AllRanks {
		return m.string(p.Job).u32(rankWildcard)
	}
	return m.string(p.Job).u32(uint32(p.Rank))
}

func (m message) procs(list []pmi.Proc) message {
	m = m.list(len(list))
	for _, p := range list {
		m = m.proc(p)
	}
	return m
}

// pair appends a field that holds a key and a value, the unit of job data.
func (m message) pair(key string, v value) message { return m.one().string(key).value(v) }
