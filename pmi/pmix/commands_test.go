package pmix

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/golaunch/golaunch/pmi"
)

// readPairs decodes job data. It flattens arrays, and of the ranks keeps the last.
func readPairs(t *testing.T, d *decoder) infos {
	t.Helper()
	var all infos
	for d.more() {
		i := info{key: d.one().string(), value: d.value()}
		inner := &decoder{rest: i.item}
		switch i.kind {
		case typeArray:
			inner.u16()
			all = append(all, repeat(inner, inner.size(), maxItems, inner.info)...)
		case typeBytes:
			blob := &decoder{rest: inner.bytes()}
			blob.one().rank()
			all = append(all, readPairs(t, blob)...)
		default:
			all = append(all, i)
		}
	}
	if d.err != nil {
		t.Fatalf("job data %v", d.err)
	}
	return all
}

func TestJobDataDescribesThisHost(t *testing.T) {
	c := dial(t, "5.0.8")
	d := c.send(command(cmdJobData)).receive(c.tag)
	if name := d.one().string(); name != "a@1" {
		t.Fatalf("got job %q", name)
	}
	pairs := readPairs(t, d)
	for key, want := range map[string]value{
		"pmix.job.size":   u32Value(200),
		"pmix.univ.size":  u32Value(300),
		"pmix.lpeers":     stringValue("0,1,2"),
		"pmix.local.size": u32Value(3),
		"pmix.hname":      stringValue("node"),
		"pmix.tmpdir":     stringValue("/scratch"),
		"pmix.lrank":      u16Value(2),
		"pmix.nrank":      u16Value(7),
	} {
		if got, _ := pairs.find(key); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %v, want %v", key, got, want)
		}
	}
}

func TestCommitKeepsScopesApart(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdCommit).
		one().u8(scopeRemote).one().u8(nonDescribed).bytes([]byte("far")).
		one().u8(scopeLocal).one().u8(nonDescribed).bytes([]byte("near"))).expect(statusOK)
	c.expectCalls(`commit "near" "far"`)
}

// get asks for a rank's data and returns whose came.
func (c *client) get(rank uint32) (ranks []int) {
	c.t.Helper()
	for d := c.send(getRequest(rank, "key")).expect(statusOK); d.more(); {
		blob := &decoder{rest: d.one().bytes()}
		p := blob.one().proc()
		if string(blob.rest) != c.committed[p] || blob.err != nil {
			c.t.Fatalf("got %q for %v (%v)", blob.rest, p, blob.err)
		}
		ranks = append(ranks, p.Rank)
	}
	return ranks
}

func (c *client) commitAll(size int) {
	for rank := range 200 {
		c.committed[pmi.Proc{Job: "a@1", Rank: rank}] = strings.Repeat(string(rune('a'+rank%26)), size)
	}
}

func TestGetBringsAllLocalPeersOnce(t *testing.T) {
	c := dial(t, "5.0.8")
	c.commitAll(10)
	if got := c.get(2); !slices.Equal(got, []int{2, 0}) {
		t.Errorf("the first get brought %v", got)
	}
	if got := c.get(0); !slices.Equal(got, []int{0}) {
		t.Errorf("the second get brought %v", got)
	}
}

func TestGetReadsAheadOnlyForAClientThatGoesInOrder(t *testing.T) {
	c := dial(t, "5.0.8")
	c.commitAll(10)
	if got := c.get(50); len(got) != 1 {
		t.Errorf("a lone get brought %v", got)
	}
	if got := c.get(51); len(got) != 1+readAhead {
		t.Errorf("the next get brought %v", got)
	}
	c.commitAll(maxExtraBytes / 3)
	if got := c.get(52 + readAhead); len(got) != 3 {
		t.Errorf("a get of large data brought %v", got)
	}
}

func TestGetWaitsWithoutHoldingUpOtherRequests(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(getRequest(7, "key")).expectSilence()
	first := c.tag
	c.send(getRequest(8, "key"))
	c.fetches[1]("", errors.New("rank 8 has ended"))
	c.expect(statusNotFound)
	c.fetches[0]("late", nil)
	if got := c.receive(first).rest; !bytes.HasSuffix(got, []byte("late")) {
		t.Errorf("got reply %q", got)
	}
}

func TestGetDoesNotWaitForWhatWillNeverCome(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(getRequest(7, "key", flag("pmix.immediate"))).expect(statusNotFound)
	c.send(getRequest(7, "pmix.locstr")).expect(statusNotFound)
	c.send(getRequest(rankWildcard, "key")).expect(statusNotFound)
	c.send(getRequest(0xffffffff, "key")).expect(statusNotFound)
}

func TestFailedFenceIsReported(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(groupRequest(cmdGroupConstruct)).expectSilence()
	c.fences[0](0, errors.New("a member has ended"))
	if c.expect(statusError).more() {
		t.Error("got more than a status")
	}
}

func TestConnectDescribesEachOtherJobOnce(t *testing.T) {
	c := dial(t, "5.0.8")
	c.send(command(cmdConnect).procs(bothJobs).infos().raw("fields of a newer release"))
	c.fences[0](0, nil)
	d := c.expect(statusOK)
	job := &decoder{rest: d.one().bytes()}
	if name := job.one().string(); name != "a@2" || d.more() {
		t.Fatalf("got job %q and then %x", name, d.rest)
	}
	if _, ok := readPairs(t, job).find("pmix.lpeers"); ok {
		t.Error("a job with no ranks here has local peers, which crashes clients")
	}
}

func TestGroupReplySuitsTheClientsRelease(t *testing.T) {
	for release, start := range map[string]message{
		"4.2.3": {},
		"4.2.4": message{}.procs(bothJobs),
		"5.0.8": message{}.procs(bothJobs),
		"6.1.0": message{}.procs(bothJobs).one().u8(1),
	} {
		c := dial(t, release)
		c.send(groupRequest(cmdGroupConstruct))
		c.fences[0](5, nil)
		if got, want := c.expect(statusOK).rest, start.one().u16(typeU64).u64(firstContext+5); !bytes.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", release, got, want)
		}
		c.send(groupRequest(cmdGroupDestruct))
		c.fences[1](6, nil)
		c.expect(statusOK)
		c.send(groupRequest(cmdGroupDestruct)).expect(statusNotFound)
		c.expectCalls(`fence [{a@1 1} {a@2 -1} {a@2 0}] "construct g"`, `fence [{a@1 1} {a@2 -1} {a@2 0}] "destruct g"`)
	}
}

func TestAbortPassesOnCodeAndText(t *testing.T) {
	c := dial(t, "4.2.2")
	c.send(command(cmdAbort).one().u32(1<<32 - 1).one().string("why").procs(nil)).expect(statusOK)
	c.send(command(cmdAbort).one().u32(3).one().string("N/A").procs(nil)).expect(statusOK)
	c.expectCalls(`abort -1 "why"`, `abort 3 ""`)
}

func TestLogHasATopicOnlyWhenAggregated(t *testing.T) {
	c := dial(t, "5.0.8")
	help, file, entry := text("pmix.log.stderr", "help"), text("pmix.log.key", "file"), text("pmix.log.val", "entry")
	c.send(logRequest(help, file, entry, flag("pmix.log.agg"))).expect(statusOK)
	c.send(logRequest(help, file, entry, info{key: "pmix.log.agg", value: value{typeBool, []byte{0}}})).expect(statusOK)
	c.send(logRequest(text("pmix.log.syslog", "help"))).expect(statusNotSupported)
	c.expectCalls(`log "file:entry" "help"`, `log "" "help"`)
}

func TestCleanUpRemovesNoMoreThanAsked(t *testing.T) {
	const file, folder = "pmix.reg.cleanup", "pmix.reg.cleanupdir"
	recurse := flag("pmix.clnup.recurse")
	for name, test := range map[string]struct {
		options []info
		status  status
		calls   []string
	}{
		"files":           {[]info{text(file, "/a,/b")}, statusOK, []string{"remove /a", "remove /b"}},
		"comma in a name": {[]info{text(folder, "/a,b/c"), recurse}, statusOK, []string{"remove /a,b/c"}},
		"no recursion":    {[]info{text(folder, "/a")}, statusOK, nil},
		"an exception":    {[]info{text(folder, "/a"), recurse, text("pmix.clnup.ignore", "keep")}, statusOK, nil},
		"relative":        {[]info{text(file, "a")}, statusBadParameter, nil},
		"root":            {[]info{text(folder, "/a/.."), recurse}, statusBadParameter, nil},
		"other control":   {[]info{flag("pmix.jctrl.kill")}, statusNotSupported, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := dial(t, "5.0.8")
			c.send(controlRequest(test.options...)).expect(test.status)
			c.expectCalls(test.calls...)
		})
	}
}

func TestPublishedValuesComeBackWithTheirType(t *testing.T) {
	c := dial(t, "5.0.8")
	items := []info{text("port", "tcp://x"), {key: "blob", value: bytesValue([]byte{0, 1})}}
	once := info{key: "pmix.persist", value: value{typePersistence, []byte{persistFirstRead}}}
	c.send(publishRequest(items[0], once, items[1])).expect(statusOK)
	c.expectCalls("publish port once=true", "publish blob once=true")
	if got := c.names["port"]; got != "tcp://x" {
		t.Errorf("a PMI-1 client would read %q", got)
	}
	c.send(publishRequest(items[0])).expect(statusDuplicateKey)

	d := c.send(namesRequest(cmdLookup, []string{"port", "missing", "blob"})).expect(statusOK)
	got := list(d, maxItems, func() info {
		d.proc()
		return info{key: d.string(), value: d.value()}
	})
	if !reflect.DeepEqual(got, items) {
		t.Errorf("got %v, want %v", got, items)
	}

	c.send(namesRequest(cmdUnpublish, []string{"port"})).expect(statusOK)
	c.send(namesRequest(cmdLookup, []string{"port"})).expect(statusNotFound)
}

func TestLookupWaitsAsLongAsAsked(t *testing.T) {
	c := dial(t, "5.0.8")
	names, wait := []string{"n"}, flag("pmix.wait")
	timeout := info{key: "pmix.timeout", value: value{typeInt, message{}.u16(typeI32).u32(600)}}
	c.send(namesRequest(cmdLookup, names, timeout)).expect(statusNotFound)
	c.send(namesRequest(cmdLookup, names, wait, timeout)).expect(statusTimeout)
	c.send(namesRequest(cmdLookup, names, wait)).expect(statusTimeout)
	c.expectCalls("lookup n 0s", "lookup n 10m0s", "lookup n "+forever.String())
}
