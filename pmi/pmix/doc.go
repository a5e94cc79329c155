// Package pmix serves PMIx, through which Open MPI learns its rank and finds
// its peers, to unmodified libpmix clients from version 3.1 on.
//
// A host has one [Listener], which ranks find in PMIX_SERVER_URI3. Each
// connection gets a [Session]. As in package pmi, a session does no I/O and
// starts no goroutine: bytes go in through Feed, calls to a [Backend] and
// replies come out.
//
// # The model
//
// A client says which rank it is and asks for its job's description. It then
// commits the addresses at which it can be reached, enters a fence, and gets
// what its peers have committed. The server never looks inside committed data,
// and a fence is a plain barrier whose reply carries none. That works because
// all clients use one encoding: the one named "v3", with non-described buffers
// and the "hash" store, which their environment must select.
//
// A Backend that offers only its exported methods gives clients their own host's
// part of a job. The daemon's also gives them the whole job, the topology, the
// info of a group's members, and events for dead ranks.
//
// # The wire
//
// The PMIx standard specifies an API and no protocol. What follows is how
// OpenPMIx behaves, so a new release of it deserves a test.
//
// After the handshake, a message is a header and a body. The header has four
// big-endian 32-bit words: a peer index, a tag, the body's length, and padding.
// A reply repeats the tag of its request. A client may have several requests
// open and takes the replies in any order.
//
// A body is a row of fields. A field is a 32-bit count and that many items, with
// no type code; comments write [x] for a field of one item. LIST(x) is [size n]
// and then, unless n is 0, a field of n items. Items within items have no count:
//
//	integers  big-endian; a rank is a u32, a status an i32
//	size, int a u16 type code that gives the width, then the number
//	string    u32 length, bytes, NUL; the length counts the NUL, and 0 means null
//	bytes     size, raw bytes
//	buffer    u8 buffer type, bytes
//	proc      string job ("namespace"), rank
//	value     u16 type code, an item of that type
//	info      string key, u32 flags, value
//	array     u16 type code, size, items
//
// A request starts with [u8 command], and nearly every reply with [status]. The
// method that serves a command gives the rest. A value has no overall length, so
// one of an unknown type hides all that follows it. Such a request is answered
// "not supported", like an unknown command. One that breaks the encoding ends
// the session.
package pmix
