// Package ship gives each host a working directory with the job's files, and
// brings results back.
//
// The head packs the files into one tar archive, and cuts that into chunks which
// are named by their hashes. A host keeps chunks between jobs. It gets those
// that it lacks from another host if it can, and otherwise from the head.
// Results come back as a tar archive too.
//
// A [Head] and a [Host] are the two ends of one stream, which lasts as long as
// the host's daemon. docs/wire.md says what passes on it.
package ship
