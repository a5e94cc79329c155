package ship

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// storeLimit is how much a host keeps of chunks between jobs.
const storeLimit = 8 << 30

// partialChunk starts the name of one that is being written.
const partialChunk = "partial"

// cacheFolder returns the user's own folder for chunks and working directories.
// For programs, it takes one that is mounted noexec only if there is no other.
func cacheFolder(forPrograms bool) (string, error) {
	dirs := []string{filepath.Join(os.TempDir(), fmt.Sprint("golaunch-files.", os.Geteuid()))}
	if cache, err := os.UserCacheDir(); err == nil {
		dir := filepath.Join(cache, "golaunch-files")
		if _, err := os.Readlink(dir); err == nil { // the user has moved it, and its target may hold more than ours
			dir = filepath.Join(dir, "golaunch-files")
		}
		dirs = slices.Insert(dirs, 0, dir)
	}
	var noexec string
	var first error
	for _, dir := range dirs {
		if err := makeOwnFolder(dir); err != nil {
			first = cmp.Or(first, err)
		} else if forPrograms && isNoexec(dir) {
			noexec = cmp.Or(noexec, dir)
		} else {
			return filepath.Abs(dir)
		}
	}
	if noexec != "" {
		return filepath.Abs(noexec)
	}
	return "", fmt.Errorf("no folder can hold them: %w; set XDG_CACHE_HOME or TMPDIR to one that can", first)
}

func isNoexec(dir string) bool {
	var mount syscall.Statfs_t
	return syscall.Statfs(dir, &mount) == nil && mount.Flags&noexecFlag != 0
}

func makeOwnFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err != nil {
		return err
	} else if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s is a link, or belongs to someone else", dir)
	}
	return os.Chmod(dir, 0o700) // which fails where nothing can be written
}

// A store is a folder of chunks, each named by its hash. Jobs share it, and so may
// hosts, so a chunk can go at any time. Its time says when it was last used.
type store string

func (s store) path(h sum) string { return filepath.Join(string(s), hex.EncodeToString(h[:])) }

// touch returns the size of a chunk, if it is there.
func (s store) touch(h sum) (size int64, ok bool) {
	info, err := os.Stat(s.path(h))
	if err != nil {
		return 0, false
	}
	_ = os.Chtimes(s.path(h), time.Time{}, time.Now()) // or else it goes sooner
	return info.Size(), true
}

var errDamaged = errors.New("a chunk is damaged")

// read returns a chunk, in buf.
func (s store) read(h sum, buf []byte) ([]byte, error) {
	f, err := os.Open(s.path(h))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	buf = grown(buf, maxChunk)
	n, _ := io.ReadFull(f, buf) // the hash tells whether that was all
	if sha256.Sum256(buf[:n]) != h {
		return nil, errDamaged
	}
	return buf[:n], nil
}

// write gives a chunk its name only once it is whole.
func (s store) write(h sum, chunk []byte) error {
	f, err := os.CreateTemp(string(s), partialChunk)
	if err != nil {
		return err
	}
	_, err = f.Write(chunk)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), s.path(h))
	}
	if err != nil {
		_ = os.Remove(f.Name()) // or else trim will
	}
	return err
}

func storeIn(cache string) store { return store(filepath.Join(cache, "chunks")) }

// withRoom does work again if it has filled the disk, and chunks other than those
// of some sums could make room. Each removal is a step for onDisk.
func (s store) withRoom(sums []byte, onDisk func(step func() error) error, work func() error) error {
	err := work()
	if !isFull(err) {
		return err
	}
	wanted, removed := make(map[string]bool), false
	for h := range slices.Chunk(sums, sha256.Size) {
		wanted[s.path(sum(h))] = true
	}
	entries, _ := os.ReadDir(string(s)) // the disk's error is the one to tell
	for _, e := range entries {
		if p := filepath.Join(string(s), e.Name()); !wanted[p] && !strings.HasPrefix(e.Name(), partialChunk) {
			removed = onDisk(func() error { return os.Remove(p) }) == nil || removed
		}
	}
	if removed {
		return work()
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// unwatched is the onDisk of a caller that has no time limit.
func unwatched(step func() error) error { return step() }

// trim removes the chunks that have been unused longest, until the rest fit in limit.
func (s store) trim(limit int64) {
	entries, _ := os.ReadDir(string(s)) // the next job tries again
	var infos []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos {
		if limit -= max(info.Size(), 4<<10); limit < 0 {
			_ = os.Remove(filepath.Join(string(s), info.Name()))
		}
	}
}
