package pmix

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/pmi"
)

// A fake is the Backend of rank 1 in job "a@1", whose ranks 0-2 are on this host.
// Job "a@2" has no ranks here. What can wait does so until the test says otherwise.
type fake struct {
	pmi.Backend // what PMIx has no use for

	jobs      map[string]*pmi.Job
	committed map[pmi.Proc]string
	names     map[string]string
	calls     []string

	fences  []func(uint32, error)
	fetches []func(string, error)
	spawned *pmi.Spawn
	started func(*pmi.Job, error)
}

func newFake() *fake {
	own := &pmi.Job{Name: "a@1", Size: 200, Hosts: 2, Apps: 1, Universe: 300, HostName: "node", TempDir: "/scratch"}
	for i := range 3 {
		own.Local = append(own.Local, pmi.Rank{Job: own, Rank: i, Local: i, HostRank: i + 5})
	}
	return &fake{
		jobs:      map[string]*pmi.Job{"a@1": own, "a@2": {Name: "a@2", Size: 2}},
		committed: map[pmi.Proc]string{},
		names:     map[string]string{},
	}
}

func (f *fake) note(format string, args ...any) {
	f.calls = append(f.calls, fmt.Sprintf(format, args...))
}

func (f *fake) admit(job string, rank int) Backend {
	if job != "a@1" || rank != 1 {
		return nil
	}
	return f
}

func (f *fake) Self() pmi.Rank              { return f.jobs["a@1"].Local[1] }
func (f *fake) Job(name string) *pmi.Job    { return f.jobs[name] }
func (f *fake) Init()                       { f.note("init") }
func (f *fake) Finalize()                   { f.note("finalize") }
func (f *fake) Abort(code int, text string) { f.note("abort %d %q", code, text) }
func (f *fake) Log(topic, text string)      { f.note("log %q %q", topic, text) }
func (f *fake) RemoveLater(path string)     { f.note("remove %s", path) }

func (f *fake) Commit(local, remote string) error {
	f.note("commit %q %q", local, remote)
	return nil
}

func (f *fake) Committed(p pmi.Proc) (string, bool) {
	data, ok := f.committed[p]
	return data, ok
}

func (f *fake) Fetch(_ pmi.Proc, done func(string, error)) { f.fetches = append(f.fetches, done) }

func (f *fake) Fence(members []pmi.Proc, tag string, done func(uint32, error)) {
	f.note("fence %v %q", members, tag)
	f.fences = append(f.fences, done)
}

func (f *fake) Spawn(s *pmi.Spawn, done func(*pmi.Job, error)) { f.spawned, f.started = s, done }

func (f *fake) Publish(name, value string, once bool, done func(error)) {
	f.note("publish %s once=%v", name, once)
	if _, ok := f.names[name]; ok {
		done(pmi.ErrExists)
		return
	}
	f.names[name] = value
	done(nil)
}

func (f *fake) Lookup(name string, wait time.Duration, done func(string, error)) {
	f.note("lookup %s %v", name, wait)
	if value, ok := f.names[name]; ok {
		done(value, nil)
	} else if wait > 0 {
		done("", pmi.ErrTimeout)
	} else {
		done("", pmi.ErrNotFound)
	}
}

func (f *fake) Unpublish(name string, done func(error)) {
	delete(f.names, name)
	done(nil)
}

// A client drives a session that has had its handshake.
type client struct {
	*fake
	t       testing.TB
	session *Session
	out     bytes.Buffer
	tag     uint32
}

func helloFrom(job string, rank uint32, release, encoding string) []byte {
	body := message{}.raw("native\x00").u32(8).u64(0).u8(kindClient).raw(job + "\x00").u32(rank).
		raw(release + "\x00" + encoding + "\x00").u8(nonDescribed).raw("hash\x00")
	return append(helloHeader(uint32(len(body))), body...)
}

func helloHeader(length uint32) []byte {
	return message(binary.NativeEndian.AppendUint32(message{}.u64(1<<64-1), length)).u32(0)
}

func frame(tag uint32, body message) []byte {
	return append(message{}.u32(0).u32(tag).u32(uint32(len(body))).u32(0), body...)
}

func dial(t testing.TB, release string) *client {
	t.Helper()
	c := &client{fake: newFake(), t: t, tag: firstRequestTag}
	c.session = NewSession(c.admit, &c.out)
	if err := c.session.Feed(helloFrom("a@1", 1, release, "v3")); err != nil {
		t.Fatal(err)
	}
	c.out.Reset()
	c.calls = nil
	return c
}

func command(code uint8) message { return message{}.one().u8(code) }

func (m message) infos(items ...info) message {
	m = m.list(len(items))
	for _, i := range items {
		m = m.info(i)
	}
	return m
}

func text(key, s string) info { return info{key: key, value: stringValue(s)} }
func flag(key string) info    { return info{key: key, value: trueValue()} }

func (c *client) send(body message) *client {
	c.t.Helper()
	c.tag++
	if err := c.session.Feed(frame(c.tag, body)); err != nil {
		c.t.Fatal(err)
	}
	return c
}

// receive returns the next reply, which must have the given tag.
func (c *client) receive(tag uint32) *decoder {
	c.t.Helper()
	header := c.out.Next(headerLen)
	if len(header) < headerLen {
		c.t.Fatalf("no reply to request %d", tag)
	}
	if got := binary.BigEndian.Uint32(header[4:]); got != tag {
		c.t.Fatalf("got a reply to request %d, want %d", got, tag)
	}
	return &decoder{rest: bytes.Clone(c.out.Next(int(binary.BigEndian.Uint32(header[8:]))))}
}

// expect checks the status of the reply to the last request, and returns the rest.
func (c *client) expect(want status) *decoder {
	c.t.Helper()
	d := c.receive(c.tag)
	if got := status(d.one().u32()); got != want || d.err != nil {
		c.t.Fatalf("got status %d (%v), want %d", got, d.err, want)
	}
	return d
}

func (c *client) expectSilence() {
	c.t.Helper()
	if c.out.Len() > 0 {
		c.t.Fatalf("got the reply %x, want none", c.out.Bytes())
	}
}

func (c *client) expectCalls(want ...string) {
	c.t.Helper()
	if !slices.Equal(c.calls, want) {
		c.t.Errorf("got calls %q, want %q", c.calls, want)
	}
	c.calls = nil
}

func unhex(t testing.TB, s string) message {
	t.Helper()
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// Requests.

var bothJobs = []pmi.Proc{{Job: "a@1", Rank: 1}, {Job: "a@2", Rank: pmi.AllRanks}, {Job: "a@2", Rank: 0}}

func getRequest(rank uint32, key string, options ...info) message {
	return command(cmdGet).one().string("a@1").one().u32(rank).infos(options...).one().string(key)
}

func publishRequest(items ...info) message { return command(cmdPublish).one().u32(0).infos(items...) }

func namesRequest(code uint8, names []string, options ...info) message {
	m := command(code).one().u32(0).one().size(len(names))
	for _, name := range names {
		m = m.one().string(name)
	}
	return m.infos(options...)
}

func logRequest(data info, directives ...info) message {
	return command(cmdLog).one().u64(0).infos(data).infos(directives...)
}

func controlRequest(options ...info) message {
	return command(cmdJobControl).procs(nil).infos(options...)
}

func groupRequest(code uint8) message { return command(code).one().string("g").procs(bothJobs).infos() }

// app appends a program that is started as "prog arg", from /cwd. Only the
// first of its variables is fit for another host.
func (m message) app(ranks int32, options ...info) message {
	m = m.string("prog").u16(typeI32).u32(2).string("prog").string("arg").
		u32(2).string("A=b").string("OMPI_MCA_btl_sm_backing_directory=/dev/shm/here").
		string("/cwd").u16(typeI32).u32(uint32(ranks)).size(len(options))
	for _, i := range options {
		m = m.info(i)
	}
	return m
}

func spawnRequest(ranks int32, options ...info) message {
	return command(cmdSpawn).infos(options...).list(1).app(ranks)
}

// sampleRequests has one request for each command with arguments, up to the
// last byte that the session reads.
func sampleRequests() []message {
	return []message{
		command(cmdAbort).one().u32(1).one().string("why"),
		command(cmdFence).procs(bothJobs),
		command(cmdConnect).procs(bothJobs),
		command(cmdGroupConstruct).one().string("g").procs(bothJobs),
		command(cmdGroupDestruct).one().string("g"),
		command(cmdRegisterEvents).list(1).u32(7),
		command(cmdQuery).list(1).u32(1).string("pmix.qry.psetnum").size(1).info(flag("pmix.qry.rfsh")),
		command(cmdResolveHosts).one().string("a@1"),
		command(cmdResolveRanks).one().string("node").one().string("a@1"),
		command(cmdCommit).one().u8(scopeLocal).one().u8(nonDescribed).bytes([]byte("near")),
		getRequest(2, "key", flag("pmix.immediate")),
		publishRequest(text("name", "port"), info{key: "tree", value: arrayValue(flag("leaf"))}),
		namesRequest(cmdLookup, []string{"name"}, flag("pmix.wait")),
		namesRequest(cmdUnpublish, []string{"name"}),
		spawnRequest(2, text("pmix.wdir", "sub")),
		logRequest(text("pmix.log.stderr", "help")),
		controlRequest(text("pmix.reg.cleanup", "/dev/shm/x")),
	}
}
