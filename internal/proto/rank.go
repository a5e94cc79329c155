package proto

import "time"

// These messages are about one rank of the first job.

// A Replacement is a process for a rank that has had others in this attempt, of which some have failed.
type Replacement struct{ Rank, Replacements, Failures int }

// SignalRank sends a signal to the process group of one rank.
type SignalRank struct {
	Rank, Replacements int // which name its process
	Name               string

	// Restart has SIGKILL follow after the grace period, and the rank start again.
	Restart bool
}

// Joined says that a rank has begun to exchange data through PMI, so that no other
// process can take its place. It is sent only if the job has ReplaceRanks.
type Joined struct{ Proc }

// SocketService connects a stream to the socket of a rank, after a [SocketRequest] of
// three big-endian int64. The daemon sends one byte when it has connected.
const SocketService = "socket"

// A SocketRequest names a process.
type SocketRequest struct{ Restart, Rank, Replacements int64 }

// SocketLinger is how long a rank has to take what was written before the head closed its stream.
const SocketLinger = time.Minute

// ProcessEnded is the reason for which a stream of SocketService fails behind all
// that its process wrote. The head learns the cause from messages.
const ProcessEnded = "the process has ended"

// RankLives starts the reason for which it fails while the process runs on.
const RankLives = "the rank lives: "

// TooManyStreams is in the one other such reason, which any link on the way may give.
const TooManyStreams = "streams are open on the link"
