package pmi

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// A diary is a backend that answers at once, and notes calls and replies in order.
type diary struct {
	strings.Builder
	data  map[string]string
	stall bool // requests that may wait are never answered
}

func (d *diary) note(format string, args ...any) { fmt.Fprintf(d, "<"+format+">", args...) }

func (d *diary) Self() Rank {
	return Rank{Job: &Job{Name: "job", Size: 4, Universe: 9, Mapping: "(vector,(0,2,2))"}, Rank: 3, App: 1}
}
func (d *diary) Init()                          { d.note("init") }
func (d *diary) Finalize()                      { d.note("finalize") }
func (d *diary) Abort(code int, message string) { d.note("abort %d %s", code, message) }

func (d *diary) Spawn(s *Spawn, done func(*Job, error)) {
	for _, a := range s.Apps {
		d.note("%d of %q in %q on %q", a.Ranks, a.Args, a.Dir, a.Hosts)
	}
	d.note("%v", s.Data)
	done(&Job{Name: "child"}, nil)
}

func (d *diary) Put(key, value string) error { d.data[key] = value; return nil }
func (d *diary) Get(key string) (string, bool) {
	value, ok := d.data[key]
	return value, ok
}
func (d *diary) PutHost(key, value string) error { return d.Put("host "+key, value) }
func (d *diary) GetHost(key string, _ bool, done func(string, bool)) {
	if !d.stall {
		done(d.Get("host " + key))
	}
}
func (d *diary) Fence(_ []Proc, _ string, done func(uint32, error)) {
	if !d.stall {
		done(0, nil)
	}
}
func (d *diary) Publish(name, value string, _ bool, done func(error)) {
	done(d.Put("name "+name, value))
}
func (d *diary) Unpublish(name string, done func(error)) { delete(d.data, "name "+name); done(nil) }
func (d *diary) Lookup(name string, _ time.Duration, done func(string, error)) {
	if value, ok := d.Get("name " + name); ok {
		done(value, nil)
	} else {
		done("", ErrNotFound)
	}
}

// converse feeds input in pieces of the sizes that next returns, up to any error.
func (d *diary) converse(input string, next func() int) (string, error) {
	d.data = make(map[string]string)
	s := NewSession(d, d)
	for input != "" {
		piece := []byte(input[:min(len(input), next())])
		input = input[len(piece):]
		if err := s.Feed(piece); err != nil {
			return d.String(), err
		}
		clear(piece) // the caller uses its buffer again
	}
	return d.String(), nil
}

func whole() int { return 1 << 30 }

func atRandom(seed uint64) func() int {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() int { return 1 + random.IntN(1+int(seed%200)) }
}

func framed(body string) string { return fmt.Sprintf("%6d%s", len(body), body) }

const (
	init1, hello1 = "cmd=init pmi_version=1 pmi_subversion=1\n", "<init>cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n"
	init2, hello2 = "cmd=init pmi_version=2 pmi_subversion=0\n", "<init>cmd=response_to_init pmi_version=2 pmi_subversion=0 rc=0\n"
)

// Each conversation is requests and what they lead to, in turn.
var conversations = map[string][]string{
	"PMI-1": {
		init1, hello1,
		"cmd=get_appnum\n", "cmd=appnum rc=0 appnum=1\n",
		"cmd=get_my_kvsname\n", "cmd=my_kvsname rc=0 kvsname=job\n",
		"cmd=get_universe_size\n", "cmd=universe_size rc=0 size=9\n",
		"cmd=put kvsname=job key=k value=a b=c key=d\n", "cmd=put_result rc=0\n",
		"cmd=barrier_in\n", "cmd=barrier_out rc=0\n",
		"cmd=get kvsname=job key=k\n", "cmd=get_result rc=0 value=a b=c key=d\n",
		"cmd=get kvsname=job key=d\n", "cmd=get_result rc=-1 msg=key_not_found\n",
		"cmd=get key=PMI_process_mapping\n", "cmd=get_result rc=0 value=(vector,(0,2,2))\n",
		"cmd=publish_name service=my name port=p\n", "cmd=publish_result rc=0\n",
		"cmd=lookup_name service=my name\n", "cmd=lookup_result rc=0 port=p\n",
		"cmd=unpublish_name service=my name\n", "cmd=unpublish_result rc=0\n",
		"cmd=lookup_name service=my name\n", "cmd=lookup_result rc=-1 msg=not_found\n",
		"cmd=abort exitcode=7 message=no more\nof this\n", "<abort 7 no more>",
		"cmd=finalize\n", "<finalize>cmd=finalize_ack rc=0\n",
	},
	"PMI-1 spawn": {
		"mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\nargcnt=2\narg1=two\nnprocs=9\narg2=x=y\n" +
			"preput_num=1\npreput_key_0=port\npreput_val_0=p\ninfo_num=1\ninfo_key_0=wdir\ninfo_val_0=/d\nendcmd\n", "",
		"mcmd=spawn\nnprocs=1\nexecname=b\ntotspawns=2\nspawnssofar=2\nargcnt=0\ninfo_num=1\ninfo_key_0=host\ninfo_val_0=h\nendcmd\n",
		`<2 of ["a" "two\nnprocs=9" "x=y"] in "/d" on ""><1 of ["b"] in "" on "h"><map[port:p]>cmd=spawn_result rc=0` + "\n",
		"cmd=barrier_in\n", "cmd=barrier_out rc=0\n",
	},
	"PMI-2": {
		init2, hello2,
		framed("cmd=job-getid;thrid=t;"), framed("cmd=job-getid-response;thrid=t;jobid=job;rc=0;"),
		framed("cmd=kvs-put;key=k;value=a;;b\n;"), framed("cmd=kvs-put-response;rc=0;"),
		framed("cmd=kvs-fence;"), framed("cmd=kvs-fence-response;rc=0;"),
		framed("cmd=kvs-get;key=k;"), framed("cmd=kvs-get-response;found=TRUE;value=a;;b\n;rc=0;"),
		framed("cmd=info-getnodeattr;key=k;"), framed("cmd=info-getnodeattr-response;found=FALSE;rc=0;"),
		framed("cmd=info-putnodeattr;key=k;value=a;b;"), framed("cmd=info-putnodeattr-response;rc=0;"),
		framed("cmd=info-getnodeattr;key=k;wait=TRUE;"), framed("cmd=info-getnodeattr-response;found=TRUE;value=a;;b;rc=0;"),
		framed("cmd=spawn;ppkey0=port;ppval0=p;subcmd=a;maxprocs=2;argv0=x;"),
		`<2 of ["a" "x"] in "" on ""><map[port:p]>` + framed("cmd=spawn-response;jobid=child;rc=0;"),
		framed("cmd=finalize;"), "<finalize>" + framed("cmd=finalize-response;rc=0;"),
		init1, hello1, // the next program of a script
		"cmd=barrier_in\n", "cmd=barrier_out rc=0\n",
	},
}

func sides(conversation []string) (input, output string) {
	for i := 0; i < len(conversation); i += 2 {
		input, output = input+conversation[i], output+conversation[i+1]
	}
	return input, output
}

func TestRequestsAreServedHoweverTheyAreSplit(t *testing.T) {
	for name, conversation := range conversations {
		input, want := sides(conversation)
		for seed := range uint64(400) { // the first goes byte by byte
			if got, err := new(diary).converse(input, atRandom(seed)); got != want || err != nil {
				t.Fatalf("%s with seed %d gave %v and\n%s\nwant\n%s", name, seed, err, got, want)
			}
		}
	}
}

func TestBadRequestsEndTheSession(t *testing.T) {
	for _, test := range []struct{ input, want string }{
		{"hello\n", "no cmd field"},
		{"cmd=levitate\n", "unknown command"},
		{"cmd=init pmi_version=3\n", "not supported"},
		{"cmd=put value=v\n", "no key"},
		{"cmd=put key=" + strings.Repeat("k", maxKey+1) + "\n", "over the limit"},
		{"cmd=put key=k value=" + strings.Repeat("v", maxValue+1) + "\n", "over the limit"},
		{strings.Repeat("x", maxRequest+1), "longer than the limit"},
		{"cmd=barrier_in\ncmd=barrier_in\n", "while the rank is in one"},
		{"mcmd=spawn\n" + strings.Repeat("x", maxSpawn), "longer than the limit"},
		{strings.Repeat("mcmd=spawn\ntotspawns=999999\narg1="+strings.Repeat("x", 1<<20)+"\nendcmd\n", 4), "longer than the limit"},
		{init2 + "    -1cmd=kvs-fence;", "does not start with a length"},
		{init2 + "sixteencmd=kvs-fence;", "does not start with a length"},
		{init2 + "     0", "unknown command"},
		{init2 + "     7cmd=kvs-fence;", "unknown command"},
		{init2 + "    16cmd=kvs-fence;" + framed("cmd=finalize;"), "unknown command"},
		{init2 + framed("cmd=spawn;"), "names no program"},
		{init2 + strings.Repeat(framed("cmd=info-getnodeattr;key=k;wait=TRUE;"), maxOpen+1), "await a reply"},
	} {
		for _, next := range []func() int{whole, func() int { return 1 + len(test.input)/50 }} {
			_, err := (&diary{stall: true}).converse(test.input, next)
			if err == nil || !strings.Contains(err.Error(), test.want) || len(err.Error()) > 300 {
				t.Errorf("%.80q gave %.400v; want a short error with %q", test.input, err, test.want)
			}
		}
	}
}

func TestFalseLengthReservesNothing(t *testing.T) {
	d := new(diary)
	s := NewSession(d, d)
	if err := s.Feed([]byte(init2 + "999999cmd=kvs-fence;")); err != nil || d.String() != hello2 || cap(s.partial) > 1<<10 {
		t.Errorf("got %v and %q, with a buffer of %d bytes", err, d, cap(s.partial))
	}
}

func FuzzSplitsChangeNothing(f *testing.F) {
	for _, conversation := range conversations {
		input, _ := sides(conversation)
		f.Add(input, uint64(7))
	}
	f.Fuzz(func(t *testing.T, input string, seed uint64) {
		want, wantErr := new(diary).converse(input, whole)
		if got, err := new(diary).converse(input, atRandom(seed)); got != want || (err == nil) != (wantErr == nil) {
			t.Errorf("in pieces it gave %q, %v; and whole %q, %v", got, err, want, wantErr)
		}
	})
}

func FuzzPMI2ValueComesBack(f *testing.F) {
	f.Add("a;b=c;;\n")
	f.Fuzz(func(t *testing.T, value string) {
		if len(value) > maxValue {
			t.Skip()
		}
		quoted := strings.ReplaceAll(value, ";", ";;")
		got, err := new(diary).converse(init2+framed("cmd=kvs-put;key=k;value="+quoted+";")+framed("cmd=kvs-get;key=k;"), whole)
		if err != nil || !strings.HasSuffix(got, framed("cmd=kvs-get-response;found=TRUE;value="+quoted+";rc=0;")) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
