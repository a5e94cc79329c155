package ship

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golaunch/golaunch/internal/pipes"
	"github.com/golaunch/golaunch/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder is like TempDir, for a tree with folders that forbid writing.
func folder(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() { must(t, RemoveTree(dir)) })
	return dir
}

// ownCache gives the test a cache of its own, and returns it.
func ownCache(t *testing.T) string {
	if runtime.GOOS != "linux" {
		testenv.Missing(t, "Linux, as hosts run")
	}
	dir := folder(t)
	t.Setenv("XDG_CACHE_HOME", dir)
	return filepath.Join(dir, "golaunch-files")
}

func plant(t *testing.T, dir string, files ...string) string {
	t.Helper()
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
	return dir
}

// describe returns all that must survive of each entry under dir.
func describe(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := make(map[string]string)
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		text := info.Mode().String()
		if info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			text += fmt.Sprintf(" %d %.8x", info.ModTime().UnixNano(), sha256.Sum256(data))
		} else if info.IsDir() {
			text += fmt.Sprint(" ", info.ModTime().UnixNano())
		} else {
			text, err = os.Readlink(path)
		}
		found[path[len(dir)+1:]] = text
		return err
	}))
	return found
}

// A run is a head with one host, joined by a socket.
type run struct {
	t    *testing.T
	head *Head
	host *Host
	conn *meteredConn // the host's end
	done chan struct{}
	err  error // of shipping
}

// A meteredConn counts what it reads, and breaks when a count has reached its limit.
type meteredConn struct {
	*os.File
	read, written         atomic.Int64
	readLimit, writeLimit int64
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.readLimit > 0 && c.read.Load() > c.readLimit {
		c.Close()
	}
	n, err := c.File.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	if c.writeLimit > 0 && c.written.Add(int64(len(p))) > c.writeLimit {
		c.Close()
	}
	return c.File.Write(p)
}

func startRun(t *testing.T, c Config, conn *meteredConn, paths ...string) *run {
	t.Helper()
	var err error
	if len(paths) > 0 {
		c.Files, err = NewList(paths, 1<<30)
		must(t, err)
	}
	c.Run, c.Dir, c.Log = fmt.Sprint("run", rand.Int()), cmp.Or(c.Dir, "."), cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Failed = func(err error) { t.Error(err) }
	r := &run{t: t, head: NewHead(t.Context(), c), conn: cmp.Or(conn, new(meteredConn)), done: make(chan struct{})}
	var ours *os.File
	r.conn.File, ours, err = pipes.SocketPair()
	must(t, err)
	go func() {
		defer close(r.done)
		r.head.Serve(ours, Target{Name: "host"})
	}()
	t.Cleanup(r.wait)
	r.host = &Host{Log: c.Log, Timeout: time.Hour, Hung: func() {}, Disposable: func(string) {}}
	if r.err = r.host.Ship(t.Context(), r.conn); r.err == nil {
		must(t, r.host.Starting())
		r.head.Started()
	}
	return r
}

func (r *run) wait() {
	r.conn.Close()
	<-r.done
	r.head.Close()
}

func (r *run) dir() string {
	r.t.Helper()
	must(r.t, r.err)
	dir, err := r.host.Resolve(".")
	must(r.t, err)
	return dir
}

// finish returns why results have stayed on the host.
func (r *run) finish() error {
	_ = r.host.Collect(true) // the head's view is what users get
	r.wait()
	return r.head.Finish().Errs["host"]
}

func workDirs(cache string) []string {
	dirs, _ := filepath.Glob(cache + "/work/*/*")
	return dirs
}

func randomTree(t *testing.T, rng *rand.Rand, dir string, depth int) {
	parts := []string{"a", "b c", "-", "\n", "\xff\xfe", "é", "\\", "*", "..", ".", "'", "\x1b[31m", strings.Repeat("long", 20)}
	for i := range rng.IntN(7) {
		name := fmt.Sprint(parts[rng.IntN(len(parts))], parts[rng.IntN(len(parts))], i)
		path := filepath.Join(dir, name)
		switch kind := rng.IntN(10); {
		case kind < 3 && depth > 0:
			must(t, os.Mkdir(path, 0o700))
			randomTree(t, rng, path, depth-1)
			must(t, os.Chmod(path, fs.FileMode(0o500|rng.IntN(0o1000))))
		case kind < 5:
			must(t, os.Symlink([]string{"..", "/etc/passwd", "absent", "../../" + name}[rng.IntN(4)], path))
		default:
			data := make([]byte, rng.IntN(1<<rng.IntN(23)))
			if rng.IntN(3) > 0 {
				_, _ = rand.NewChaCha8([32]byte{byte(rng.Int())}).Read(data)
			}
			must(t, os.WriteFile(path, data, 0o600))
			must(t, errors.Join(os.Chmod(path, fs.FileMode(0o400|rng.IntN(0o1000))), os.Chtimes(path, time.Time{}, time.Unix(0, rng.Int64N(1<<60)))))
		}
	}
}

func TestRandomTreesSurviveShippingAndCollecting(t *testing.T) {
	cache, entries := ownCache(t), 0
	for seed := range uint64(30) {
		source, to := folder(t), folder(t)
		randomTree(t, rand.New(rand.NewPCG(seed, 0)), source, 4)
		want := describe(t, source)
		entries += len(want)
		r := startRun(t, Config{Collect: []string{"."}, CollectTo: to}, nil, source)
		if got := describe(t, r.dir()); !maps.Equal(got, want) {
			t.Fatalf("seed %d: the host has\n%q\nwant\n%q", seed, got, want)
		}
		must(t, r.finish())
		if len(want) > 0 { // no folder is made for nothing
			to += "/host"
		}
		if got := describe(t, to); !maps.Equal(got, want) {
			t.Fatalf("seed %d: the head has\n%q\nwant\n%q", seed, got, want)
		}
	}
	if left := workDirs(cache); len(left) > 0 || entries < 200 {
		t.Errorf("of %d entries, the host has kept %q", entries, left)
	}
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func TestRelaunchSendsOnlyWhatChanged(t *testing.T) {
	cache, source := ownCache(t), plant(t, t.TempDir(), "model="+noise(0, 6<<20))
	for i := range 500 {
		plant(t, source, fmt.Sprint("src/", i, "=", noise(byte(i), 4000+i)))
	}
	launch := func(after string, least, most int64) {
		t.Helper()
		r := startRun(t, Config{}, nil, source)
		if !maps.Equal(describe(t, r.dir()), describe(t, source)) {
			t.Errorf("after %s, the host has other files", after)
		}
		if must(t, r.finish()); r.conn.read.Load() < least || r.conn.read.Load() > most {
			t.Errorf("after %s, %d bytes were sent; want %d to %d", after, r.conn.read.Load(), least, most)
		}
	}
	launch("no launch", 7<<20, 9<<20)
	launch("no change", 0, 4<<10)
	plant(t, source, "src/250=edited", "a new first file=text")
	must(t, os.Chtimes(source+"/model", time.Time{}, time.Unix(1, 0)))
	launch("small changes", 100, 800<<10)
	chunks, _ := filepath.Glob(cache + "/chunks/*")
	for _, chunk := range chunks {
		must(t, os.WriteFile(chunk, []byte("damaged"), 0o600))
	}
	launch("damage to the cache", 7<<20, 9<<20)
}

func TestTransferThatIsCutLeavesNothingInUse(t *testing.T) {
	cache, source := ownCache(t), plant(t, t.TempDir(), "model="+noise(1, 8<<20))
	r := startRun(t, Config{Collect: []string{"."}, CollectTo: t.TempDir(), Lasts: true}, &meteredConn{readLimit: 4 << 20}, source)
	if must(t, r.host.Leave(false)); r.err == nil || len(workDirs(cache)) > 0 {
		t.Fatalf("the error is %v, and the host has %q", r.err, workDirs(cache))
	}
	r = startRun(t, Config{}, nil, source)
	if !maps.Equal(describe(t, r.dir()), describe(t, source)) || r.conn.read.Load() > 6<<20 {
		t.Errorf("the next launch took %d bytes, and has %q", r.conn.read.Load(), describe(t, r.dir()))
	}
}

func TestResultsThatAreCutStayOnTheirHost(t *testing.T) {
	cache, to := ownCache(t), plant(t, t.TempDir(), "host/out/model=earlier")
	earlier := describe(t, to)
	r := startRun(t, Config{Collect: []string{"out"}, CollectTo: to}, &meteredConn{writeLimit: 1 << 20}, t.TempDir())
	dir := plant(t, r.dir(), "out/model="+noise(2, 3<<20))
	if err := r.finish(); err == nil || !strings.Contains(err.Error(), "they stay in "+dir) {
		t.Errorf("the error is %v", err)
	}
	must(t, os.Remove(r.head.note.path))
	must(t, startRun(t, Config{}, nil, t.TempDir()).finish())
	if !exists(dir+"/out/model") || len(workDirs(cache)) != 1 || !maps.Equal(describe(t, to), earlier) {
		t.Errorf("the host has %q, and the head %q", workDirs(cache), describe(t, to))
	}
}

func TestDirectoryStaysOnlyIfAPathIsNowhereAndRanksMadeOtherFiles(t *testing.T) {
	for made, stays := range map[string]bool{
		"":                              false,
		"out/model __pycache__/fit.pyc": false,
		"out/model log elsewhere":       false,
		"out/model log":                 true,
		"input=edited":                  true,
	} {
		cache, to := ownCache(t), t.TempDir()
		r := startRun(t, Config{Collect: []string{"out", "elsewhere"}, CollectTo: to}, nil, plant(t, t.TempDir(), "input=text"))
		dir := plant(t, r.dir(), strings.Fields(made)...)
		_ = r.host.Collect(true)
		r.wait()
		left := r.head.Finish()
		note, _ := os.ReadFile(r.head.note.path)
		if (len(workDirs(cache)) > 0) != stays || (left.Kept["host"] == dir) != stays || strings.Contains(string(note), "host:"+dir) != stays {
			t.Errorf("after %q, the host has %q, the head says %v, and the note %q", made, workDirs(cache), left, note)
		}
	}
}

func TestDirectoryStaysIfResultsAreOnlyPlaceholdersOrLinksToOtherFiles(t *testing.T) {
	for _, c := range []struct {
		made, link string // the target of out/best
		stays      bool
	}{
		{"", "", false},
		{"runs/model", "", true},
		{"out/model log", "", false},
		{"runs/model", "../runs/model", true},
		{"runs/model", "$PWD/runs", true},
		{"out/model log", "$PWD/out/model", false},
		{"log", "/", false},
		{"", "../input", false},
	} {
		cache := ownCache(t)
		r := startRun(t, Config{Collect: []string{"out"}, CollectTo: t.TempDir()}, nil, plant(t, t.TempDir(), "input", "out/.gitkeep"))
		dir := plant(t, r.dir(), strings.Fields(c.made)...)
		if c.link != "" {
			must(t, os.Symlink(strings.Replace(c.link, "$PWD", dir, 1), dir+"/out/best"))
		}
		_ = r.host.Collect(true)
		r.wait()
		if left := r.head.Finish(); (len(workDirs(cache)) > 0) != c.stays || (left.Kept["host"] == dir) != c.stays || left.Nowhere != nil {
			t.Errorf("%+v: the host has %q, and the head says %v", c, workDirs(cache), left)
		}
	}
}

func TestDirectoryStaysIfRanksOnlyEmptiedTheResults(t *testing.T) {
	ownCache(t)
	r := startRun(t, Config{Collect: []string{"out"}, CollectTo: t.TempDir()}, nil, plant(t, t.TempDir(), "out/.gitkeep"))
	dir := plant(t, r.dir(), "real/model")
	must(t, os.Remove(dir+"/out/.gitkeep"))
	if must(t, r.finish()); !exists(dir + "/real/model") {
		t.Error("the ranks' only file is gone")
	}
}

func TestDirectoryOfAJobThatMayRestartIsRemovedOnlyADayAfterItIsFound(t *testing.T) {
	cache, source := ownCache(t), plant(t, t.TempDir(), "file=text")
	live, dead := startRun(t, Config{}, nil, source), startRun(t, Config{Lasts: true}, nil, source)
	must(t, dead.host.Leave(true))
	age := func() {
		must(t, os.Chtimes(filepath.Join(dead.host.work.path, lockName), time.Time{}, time.Now().Add(-2*claimTime)))
	}
	age() // as after a long run
	for range 2 {
		must(t, startRun(t, Config{}, nil, source).finish())
	}
	if !exists(dead.dir()) {
		t.Fatal("the directory has not lasted for a restart")
	}
	age()
	must(t, startRun(t, Config{}, nil, source).finish())
	if left := workDirs(cache); len(left) != 1 || !exists(live.dir()) {
		t.Errorf("the host has %q", left)
	}
}

func TestNextJobRemovesADeadOnesDirectory(t *testing.T) {
	cache, source := ownCache(t), plant(t, t.TempDir(), "file=text")
	startRun(t, Config{}, nil, source).host.work.release()
	must(t, startRun(t, Config{}, nil, source).finish())
	if left := workDirs(cache); len(left) != 0 {
		t.Errorf("the host has %q", left)
	}
}

func TestJobsThatCollectIntoOneFolderAtOnceAllKeepTheirResults(t *testing.T) {
	const jobs = 40
	ownCache(t)
	from, to := plant(t, t.TempDir(), "out=text"), t.TempDir()
	var runs []*run
	for range jobs {
		runs = append(runs, startRun(t, Config{Dir: from, Collect: []string{"out"}, CollectTo: to}, nil))
	}
	var all sync.WaitGroup
	for _, r := range runs {
		all.Go(func() {
			if err := r.finish(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if found, _ := filepath.Glob(to + "/host*/out"); len(found) != jobs {
		t.Errorf("%d jobs have left %q", jobs, found)
	}
}

func TestHostsOwnFolderAtThePathOfTheResultsIsCollected(t *testing.T) {
	ownCache(t)
	dir := plant(t, t.TempDir(), "collected/answer=text")
	r := startRun(t, Config{Dir: dir, Collect: []string{"."}, CollectTo: dir + "/collected"}, nil)
	must(t, os.RemoveAll(string(r.host.Marker))) // as on another disk
	must(t, r.finish())
	if !exists(dir + "/collected/host/collected/answer") {
		t.Errorf("the folder has %q", slices.Sorted(maps.Keys(describe(t, dir))))
	}
}

func TestResultsDoNotIncludeEarlierOnesOnASharedDisk(t *testing.T) {
	ownCache(t)
	dir := plant(t, t.TempDir(), "out=text", "collected/other/out=text")
	must(t, startRun(t, Config{Dir: dir, Collect: []string{"."}, CollectTo: dir + "/collected"}, nil).finish())
	if left, _ := os.ReadDir(dir + "/collected"); len(left) != 2 || !exists(dir+"/collected/host/out") || exists(dir+"/collected/host/collected") {
		t.Errorf("the folder has %q", slices.Sorted(maps.Keys(describe(t, dir))))
	}
}

func TestEarlierResultsAreKnownThroughALink(t *testing.T) {
	ownCache(t)
	dir := plant(t, t.TempDir(), "real/out=text", "real/all/other/out=text")
	must(t, os.Symlink("real", dir+"/link"))
	must(t, startRun(t, Config{Dir: dir, Collect: []string{"link"}, CollectTo: dir + "/real/all"}, nil).finish())
	if !exists(dir+"/real/all/host/link/out") || exists(dir+"/real/all/host/link/all") {
		t.Errorf("the folder has %q", slices.Sorted(maps.Keys(describe(t, dir))))
	}
}

func TestEarlierResultsAreLeftOutThoughFilesAreShipped(t *testing.T) {
	ownCache(t)
	dir := plant(t, t.TempDir(), "out", "all/other/out")
	must(t, startRun(t, Config{Collect: []string{dir}, CollectTo: dir + "/all"}, nil, t.TempDir()).finish())
	if got := slices.Sorted(maps.Keys(describe(t, dir+"/all/host"+dir))); !slices.Equal(got, []string{"out"}) {
		t.Errorf("the results are %q", got)
	}
}

func TestFilesThatAreShippedAgainAreNoResultsOfEarlierRanks(t *testing.T) {
	ownCache(t)
	to, outside := t.TempDir(), plant(t, t.TempDir(), "log")
	r := startRun(t, Config{Collect: []string{"out", outside}, CollectTo: to}, nil, plant(t, t.TempDir(), "out"))
	r.host.Follows = true
	must(t, r.host.Collect(false))
	if exists(to+"/host/out") || !exists(to+"/host"+outside+"/log") {
		t.Errorf("the head has %q", describe(t, to))
	}
}

func TestRanksMayMakeTheParentsOfTheResultsFolder(t *testing.T) {
	ownCache(t)
	dir := t.TempDir()
	r := startRun(t, Config{Dir: dir, Collect: []string{"."}, CollectTo: dir + "/out/all"}, nil)
	must(t, os.Mkdir(dir+"/out", 0o755))
	plant(t, dir, "out/all/faster/answer", "out/answer")
	must(t, r.finish())
	want := []string{"out", "out/answer"}
	if got := slices.Sorted(maps.Keys(describe(t, dir+"/out/all/host"))); !slices.Equal(got, want) {
		t.Errorf("the results are %q, want %q", got, want)
	}
}

func TestNextJobRemovesWhatAKilledHeadHadHalfCollected(t *testing.T) {
	to := t.TempDir()
	live, err1 := newPartial(to)
	dead, err2 := newPartial(to)
	must(t, errors.Join(err1, err2))
	defer live.release()
	plant(t, dead.files(), "out=half")
	dead.release()
	must(t, startRun(t, Config{Dir: plant(t, t.TempDir(), "out"), Collect: []string{"out"}, CollectTo: to}, nil).finish())
	if exists(dead.path) || !exists(live.path) {
		t.Errorf("the head has %q", describe(t, to))
	}
}

func TestPathBehindACollectedLinkArrivesInAnyOrder(t *testing.T) {
	dir := plant(t, t.TempDir(), "a/z", "real/c=text")
	must(t, os.Symlink("../real", dir+"/a/l"))
	for _, paths := range []string{"a a/l/c", "a/l/c a", "a/l/c .", "a/l/c a/l a"} {
		to := t.TempDir()
		err := startRun(t, Config{Dir: dir, Collect: strings.Fields(paths), CollectTo: to}, nil).finish()
		if text, _ := os.ReadFile(to + "/host/a/l/c"); err != nil || string(text) != "text" || !exists(to+"/host/a/z") {
			t.Errorf("%s: the error is %v, and the head has %q", paths, err, describe(t, to))
		}
	}
}

func TestResultsAreOwedFromTheLaunchUntilTheyHaveArrived(t *testing.T) {
	r := startRun(t, Config{Dir: plant(t, t.TempDir(), "out"), Collect: []string{"out"}, CollectTo: t.TempDir()}, nil)
	for deadline := time.Now().Add(time.Minute); !r.head.Owed(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("no results are owed after the launch")
		}
	}
	if must(t, r.finish()); r.head.Owed() {
		t.Error("results are owed after they have arrived")
	}
}

func TestEarlierResultsAreMovedAside(t *testing.T) {
	ownCache(t)
	to := t.TempDir()
	for _, text := range []string{"first", "second", "third"} {
		must(t, startRun(t, Config{Dir: plant(t, t.TempDir(), "a/out="+text), Collect: []string{"a/out", "a"}, CollectTo: to}, nil).finish())
	}
	for dir, want := range map[string]string{"host": "third", "host.~1~": "first", "host.~2~": "second"} {
		if got, err := os.ReadFile(filepath.Join(to, dir, "a/out")); string(got) != want {
			t.Errorf("%s has %q, %v; want %q", dir, got, err, want)
		}
	}
}

func TestEarlierResultsOfAHostThatNowHasNoneAreNamed(t *testing.T) {
	ownCache(t)
	var log bytes.Buffer
	to := plant(t, t.TempDir(), "host/out/model=earlier")
	must(t, startRun(t, Config{Collect: []string{"out"}, CollectTo: to, Log: slog.New(slog.NewTextHandler(&log, nil))}, nil, t.TempDir()).finish())
	if !exists(to+"/host/out/model") || !strings.Contains(log.String(), "is from another job") {
		t.Errorf("the head has %q, and has said %q", describe(t, to), &log)
	}
}

func TestFileThatGoesWhileItsFolderIsReadIsNamed(t *testing.T) {
	dir := plant(t, t.TempDir(), "step100", "step200")
	l, err := NewList([]string{dir}, 1<<20)
	must(t, cmp.Or(err, os.Remove(dir+"/step100")))
	var log bytes.Buffer
	must(t, packer{w: io.Discard, log: slog.New(slog.NewTextHandler(&log, nil))}.pack(l))
	if !strings.Contains(log.String(), "step100") || strings.Contains(log.String(), "step200") {
		t.Errorf("the log is %q", &log)
	}
}

func TestLinkToAnotherResultStillLeadsThereOnTheHead(t *testing.T) {
	ownCache(t)
	to := t.TempDir()
	r := startRun(t, Config{Collect: []string{"out"}, CollectTo: to}, nil, t.TempDir())
	dir := plant(t, r.dir(), "out/epoch1/model=weights")
	must(t, errors.Join(os.Symlink(dir+"/out/epoch1", dir+"/out/latest"), os.Symlink("/etc", dir+"/out/etc")))
	must(t, r.finish())
	if got := describe(t, to+"/host/out"); got["latest"] != "epoch1" || got["etc"] != "/etc" {
		t.Errorf("the head has %q", got)
	}
}

func TestNoArchiveWritesOutsideItsFolder(t *testing.T) {
	outside := t.TempDir()
	file := func(name string) *tar.Header { return &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644} }
	link := func(kind byte, to string) *tar.Header { return &tar.Header{Name: "link", Typeflag: kind, Linkname: to} }
	for name, headers := range map[string][]*tar.Header{
		"dots":                  {file("../planted")},
		"full path":             {file(outside + "/planted")},
		"through a link":        {link(tar.TypeSymlink, outside), file("link/planted")},
		"through a link upward": {link(tar.TypeSymlink, ".."), file("link/planted")},
		"onto a link":           {link(tar.TypeSymlink, outside+"/planted"), file("link")},
		"mode through a link":   {link(tar.TypeSymlink, outside), {Name: "link", Typeflag: tar.TypeDir}},
		"hard link":             {link(tar.TypeLink, "/etc/passwd")},
		"device":                {{Name: "null", Typeflag: tar.TypeChar}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, h := range headers {
			must(t, w.WriteHeader(h))
		}
		must(t, errors.Join(w.Close(), os.Mkdir(outside+"/own", 0o700)))
		err := unpack(outside+"/own", &archive)
		must(t, os.RemoveAll(outside+"/own"))
		if left := describe(t, outside); err == nil || len(left) > 0 {
			t.Errorf("%s: the error is %v, and outside is %q", name, err, left)
		}
	}
}

func TestSmallFileThatCannotBeMadeIsNamedWhereverItComes(t *testing.T) {
	const folders = 2 * fileBatches
	for bad := range folders {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for i := range folders {
			if i != bad {
				must(t, w.WriteHeader(&tar.Header{Name: fmt.Sprint(i), Typeflag: tar.TypeDir, Mode: 0o755}))
			}
			must(t, w.WriteHeader(&tar.Header{Name: fmt.Sprint(i, "/file"), Typeflag: tar.TypeReg}))
		}
		must(t, w.Close())
		if err := unpack(t.TempDir(), &archive); !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), fmt.Sprint(bad, "/file")) {
			t.Errorf("without folder %d, the error is %v", bad, err)
		}
	}
}

func FuzzUnpackStaysInItsFolder(f *testing.F) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_, _ = w.WriteHeader(&tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: ".."}), w.WriteHeader(&tar.Header{Name: "a/b"})
	f.Add(archive.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir := folder(t)
		must(t, os.Mkdir(dir+"/own", 0o700))
		_ = unpack(dir+"/own", io.LimitReader(bytes.NewReader(archive), 1<<16))
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("there are %v", entries)
		}
	})
}

func TestWhatGitIgnoresStaysBehindUnlessNamed(t *testing.T) {
	git := testenv.Program(t, "git")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	dir := plant(t, t.TempDir(), ".gitignore=*.log\ndata/\n", "fit.py", "run.log", "kept.log", "data/a.log", "data/b", "sub/x.log", "sub/y",
		"nested/.gitignore=z\n", "nested/z", "nested/n.log", "collected/old", "logs/a.log", "exp/.gitignore=*\n!*.py\n", "exp/a.py", "exp/.env",
		"runs/.gitignore=*\n!.gitignore\n", "runs/model")
	for _, args := range [][]string{{"-C", dir, "init"}, {"-C", dir, "add", "-f", "kept.log"}, {"-C", dir + "/nested", "init"}} {
		must(t, exec.Command(git, args...).Run())
	}
	const usual = ".gitignore exp exp/a.py fit.py kept.log nested nested/.gitignore nested/n.log runs runs/.gitignore sub sub/y"
	for named, want := range map[string]string{
		".":               usual,
		"run.log .":       usual + " run.log",
		". data":          usual + " data data/a.log data/b",
		"data":            "a.log b",
		"sub":             "y",
		". sub":           usual,
		". sub sub/x.log": usual + " sub/x.log",
		"runs":            ".gitignore model",
		". logs":          usual + " logs logs/a.log",
		"logs":            "a.log",
		"exp":             "a.py",
	} {
		var paths []string
		for name := range strings.FieldsSeq(named) {
			paths = append(paths, filepath.Join(dir, name))
		}
		l, err := NewList(paths, 1<<20, dir+"/collected")
		must(t, err)
		if got := slices.Sorted(slices.Values(l.names())); !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) || (l.Warnings != nil) != (named == ". sub" || named == "exp") {
			t.Errorf("%s: got %q and %q, want %s", named, got, l.Warnings, want)
		}
	}
}

func TestPathBehindAShippedLinkKeepsItsPlace(t *testing.T) {
	dir, scratch := t.TempDir(), plant(t, t.TempDir(), "cifar/train", "labels", "other")
	must(t, os.Symlink(scratch, dir+"/data"))
	t.Chdir(dir)
	l, err := NewList([]string{".", "data/cifar", dir + "/data/labels"}, 1<<20)
	must(t, err)
	if got, want := l.names(), strings.Fields("data data/cifar data/cifar/train data/labels"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProgramBehindAShippedLinkLeavesThatLink(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink(plant(t, t.TempDir(), "app", "input"), dir+"/tools"))
	l, err := NewList([]string{dir}, 1<<20)
	must(t, err)
	if name, err := l.AddNamed(dir + "/tools/app"); err != nil || name != "app" || l.Lacks("tools/input") {
		t.Errorf("it is %q, with %v, among %q", name, err, l.names())
	}
}

func TestOnlyALinkThatLeadsNowhereOnAHostIsFollowed(t *testing.T) {
	dir := plant(t, t.TempDir(), "build/app", "run/own")
	for target, followed := range map[string]bool{"../build/app": true, "own": false, dir + "/build/app": false} {
		must(t, os.Symlink(target, dir+"/run/app"))
		l, err := NewList([]string{dir + "/run"}, 1<<20)
		must(t, cmp.Or(err, l.Follow("app")))
		if mode, _ := l.Mode("app"); mode.IsRegular() != followed {
			t.Errorf("a link to %s has become %v", target, mode)
		}
		must(t, os.Remove(dir+"/run/app"))
	}
}

func TestListsThatCannotBeShippedAreRefusedInWords(t *testing.T) {
	dir := plant(t, t.TempDir(), "a/x=1", "b/x=2", "runs/7/model="+noise(0, 3<<20), "runs/notes=1", "video="+noise(0, 1<<20))
	if _, err := NewList([]string{dir + "/a", dir + "/b"}, 1<<30); err == nil || !strings.Contains(err.Error(), "would both be x") {
		t.Errorf("for two files of one name, the error is %v", err)
	}
	l, err := NewList([]string{dir}, 1<<20)
	if err = cmp.Or(err, l.CheckSize()); err == nil || !strings.Contains(err.Error(), "limit of 1M; the largest parts are runs/7/model (3M), video (1M)") {
		t.Errorf("for too much, the error is %v", err)
	}
}

func TestCacheMayBeALinkToAnotherDisk(t *testing.T) {
	cache, scratch := ownCache(t), folder(t)
	must(t, errors.Join(os.Symlink(scratch, cache), os.Chmod(scratch, 0o755)))
	r := startRun(t, Config{}, nil, plant(t, t.TempDir(), "input"))
	info, err := os.Stat(scratch)
	if must(t, err); !within(scratch, resolveFuture(r.dir())) || info.Mode().Perm() != 0o755 {
		t.Errorf("the job runs in %s, and the link's target has the mode %v", r.dir(), info.Mode())
	}
	must(t, r.finish())
}

func TestStoreDropsWhatWasUnusedLongest(t *testing.T) {
	s := store(t.TempDir())
	for i := range byte(4) {
		must(t, errors.Join(s.write(sum{i}, make([]byte, 10_000)), os.Chtimes(s.path(sum{i}), time.Time{}, time.Unix(int64(i+1), 0))))
	}
	s.touch(sum{0})
	s.trim(25_000)
	for i, want := range []bool{true, false, false, true} {
		if exists(s.path(sum{byte(i)})) != want {
			t.Errorf("that chunk %d is kept is %v", i, !want)
		}
	}
}

func TestHostsOfOneNameKeepTheirFoldersInAnyOrder(t *testing.T) {
	head := &Head{results: make(map[int]*hostResults)}
	for _, c := range []struct {
		Target
		want string
	}{{Target{Index: 2, Name: "a", Repeated: true}, "a-2"}, {Target{Name: "a"}, "a"}, {Target{Index: 3, Name: "a-2"}, "a-2-3"}} {
		got := (&stream{Head: head, Target: c.Target}).folderName()
		if head.results[c.Index] = (&hostResults{folder: got}); got != c.want {
			t.Errorf("%+v has the folder %s", c, got)
		}
	}
}

func TestRepositoryThatGitDistrustsIsNotShippedWhole(t *testing.T) {
	dir := plant(t, t.TempDir(), ".gitignore=secret\n", "secret")
	must(t, exec.Command(testenv.Program(t, "git"), "-C", dir, "init").Run())
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	t.Setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
	if _, err := new(List).ignoredIn(dir); err == nil || !strings.Contains(err.Error(), "safe.directory") {
		t.Errorf("the error is %v", err)
	}
}

func TestFoldersKeepTheGroupOfAProjectsFolder(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must(t, errors.Join(w.WriteHeader(&tar.Header{Name: "results", Typeflag: tar.TypeDir, Mode: 0o750}), w.Close()))
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o770|fs.ModeSetgid))
	must(t, unpack(dir, &archive))
	info, err := os.Stat(dir + "/results")
	if must(t, err); info.Mode() != fs.ModeDir|fs.ModeSetgid|0o750 {
		t.Errorf("the folder has the mode %v", info.Mode())
	}
}

func TestLibrariesAreKnownByTheirNames(t *testing.T) {
	for name, want := range map[string]bool{
		"lib/libz.so": true, "libz.so.1.2": true, "libssl.so.1.0.2k": true, "libx.so.1.0-rc1": true, "node_modules/a/b.node": true,
		"mesh.1.node": false, "libz.so.txt": false, "a.so.1/notes": false, "also": false,
	} {
		if got := isLibrary(name); got != want {
			t.Errorf("isLibrary(%q) = %v, want %v", name, got, want)
		}
	}
}
