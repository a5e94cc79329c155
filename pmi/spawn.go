package pmi

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Spawn is a request for a new job.
type Spawn struct {
	Apps []App
	Data map[string]string // put in the new job's store before it starts
	Info []string          // info keys for all programs, as KEY=VALUE

	// Fatal asks that a failure end the run, for a library that would hang.
	Fatal bool
}

// An App is one program of a [Spawn].
type App struct {
	Args  []string // the program, then its arguments
	Env   []string // added to the parent's
	Ranks int
	Dir   string   // empty for the one that the parent started in
	Path  string   // folders to search before PATH
	Hosts string   // a host list, or empty for any
	Info  []string // its other info keys, as KEY=VALUE and as the library spells them
}

// maxSpawn bounds the text of one spawn request, with all its programs.
const maxSpawn = 4 << 20

// A spawnRequest collects a spawn, which both versions send as numbered fields.
type spawnRequest struct {
	Spawn
	key  string // of the pair whose value comes next
	size int
}

func newSpawnRequest() *spawnRequest {
	return &spawnRequest{Spawn: Spawn{Data: make(map[string]string)}}
}

// set takes one field. Its name has lost its number, since order is enough.
func (r *spawnRequest) set(name, value string) {
	switch name {
	case "preput_key_", "ppkey", "info_key_", "infokey":
		r.key = value
	case "preput_val_", "ppval":
		r.Data[r.key] = value
	}
	if len(r.Apps) == 0 {
		return
	}
	app := &r.Apps[len(r.Apps)-1]
	switch name {
	case "execname", "subcmd":
		app.Args[0] = value
	case "arg", "argv":
		app.Args = append(app.Args, value)
	case "nprocs", "maxprocs":
		app.Ranks, _ = strconv.Atoi(value) // the backend refuses 0
	case "info_val_", "infoval":
		switch r.key {
		case "wdir":
			app.Dir = value
		case "path":
			app.Path = value
		case "host", "hosts":
			app.Hosts = value
		default:
			app.Info = append(app.Info, r.key+"="+value)
		}
	}
}

func (r *spawnRequest) addApp() { r.Apps = append(r.Apps, App{Args: []string{""}}) }

func unnumbered(key string) string { return strings.TrimRight(key, "0123456789") }

func parseSpawn2(fields request2) *spawnRequest {
	r := newSpawnRequest()
	for _, f := range fields {
		if f.key == "subcmd" {
			r.addApp()
		}
		r.set(unnumbered(f.key), f.value)
	}
	return r
}

// serveBlock is like serveLine, for the block of lines that describes one
// program of a PMI-1 spawn. Only the last block gets a reply.
func (s *Session) serveBlock(data []byte) (int, error) {
	const end = "\nendcmd\n"
	if s.spawning == nil {
		s.spawning = newSpawnRequest()
	}
	r := s.spawning
	block, _, complete := bytes.Cut(data, []byte(end))
	if r.size+len(block) > maxSpawn {
		return 0, fmt.Errorf("its PMI spawn request is longer than the limit of %d MiB", maxSpawn>>20)
	}
	if !complete {
		return 0, nil
	}
	r.size += len(block)
	r.addApp()
	total := 0
	for _, f := range parseBlock(string(block)) {
		r.set(f.key, f.value)
		if f.key == "totspawns" {
			total, _ = strconv.Atoi(f.value)
		}
	}
	if len(r.Apps) >= total {
		s.spawning = nil
		if err := s.spawn(r, func(_ *Job, err error) { s.result1("spawn_result", err) }); err != nil {
			return 0, fmt.Errorf("its PMI spawn request %w", err)
		}
	}
	return len(block) + len(end), nil
}

// parseBlock returns a block's fields, unnumbered. A newline in an argument
// arrives unescaped, so a line that starts with no known key continues one.
func parseBlock(block string) []field {
	var fields []field
	seen := make(map[string]bool)
	start, offset := 0, 0 // of the last field's value, and of this line
	for line := range strings.SplitSeq(block, "\n") {
		key, _, found := strings.Cut(line, "=")
		switch name := unnumbered(key); name {
		case "mcmd", "nprocs", "execname", "totspawns", "spawnssofar", "argcnt", "arg",
			"preput_num", "preput_key_", "preput_val_", "info_num", "info_key_", "info_val_":
			// Those that come once can also be lines of the value of env.
			if found && !seen[name] {
				seen[name] = name == "nprocs" || name == "execname"
				fields = append(fields, field{key: name})
				start = offset + len(key) + 1
			}
		}
		offset += len(line) + 1
		if len(fields) > 0 {
			fields[len(fields)-1].value = block[start : offset-1]
		}
	}
	return fields
}

func (s *Session) spawn(r *spawnRequest, reply func(*Job, error)) error {
	if len(r.Apps) == 0 {
		return errors.New("names no program")
	}
	return s.later(func(end func()) {
		s.backend.Spawn(&r.Spawn, func(child *Job, err error) {
			end()
			reply(child, err)
		})
	})
}
