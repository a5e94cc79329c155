package crash

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// clockSlack allows for a file server whose clock is behind, or coarse.
const clockSlack = 5 * time.Second

// A Dump describes a process that has dumped core, or may have.
type Dump struct {
	Pid     int
	Signal  syscall.Signal
	Program string    // its file's name, as far as that is known
	Dir     string    // its working directory, likewise
	After   time.Time // when it was still alive
}

// A Pattern is where a host's kernel sends cores. See core(5).
type Pattern struct {
	text    string
	usesPid bool
}

// ReadPattern returns this host's pattern, or the usual one if /proc/sys is hidden.
func ReadPattern() Pattern {
	text, err := os.ReadFile("/proc/sys/kernel/core_pattern")
	if err != nil {
		return Pattern{text: "core"}
	}
	usesPid, _ := os.ReadFile("/proc/sys/kernel/core_uses_pid")
	return Pattern{strings.TrimSuffix(string(text), "\n"), strings.Trim(string(usesPid), "0\n") != ""}
}

// IsFile reports whether cores go to files, and not to a program or a socket.
func (p Pattern) IsFile() bool {
	return !strings.HasPrefix(p.text, "|") && !strings.HasPrefix(p.text, "@")
}

// Find returns the path of d's core, or "" if it finds none. It may block.
func (p Pattern) Find(d Dump) string {
	if !p.IsFile() {
		return ""
	}
	for _, guess := range []bool{true, false} {
		glob := p.expand(d, guess, quoteGlob)
		if !filepath.IsAbs(glob) {
			glob = filepath.Join(quoteGlob(d.Dir), glob)
		}
		paths, _ := filepath.Glob(glob) // it is well formed
		newest, at := "", d.After.Add(-clockSlack)
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.ModTime().After(at) && isCoreOf(path, d.Pid) {
				newest, at = path, info.ModTime()
			}
		}
		if newest != "" {
			return newest
		}
	}
	return ""
}

// Advice says how to get at a core that Find has not found.
func (p Pattern) Advice(d Dump, host string) string {
	if p.IsFile() {
		name := p.expand(d, false, func(s string) string { return s })
		var unless []string
		if !filepath.IsAbs(name) {
			name, unless = filepath.Join(d.Dir, name), append(unless, "it had changed its directory")
		}
		if !p.usesPid && !strings.Contains(strings.ToLower(p.text), "%p") {
			unless = append(unless, "another process's has replaced it")
		}
		advice := fmt.Sprintf("its core should be %s on %s", name, host)
		if len(unless) > 0 {
			advice += ", unless " + strings.Join(unless, " or ")
		}
		return advice
	}
	// The kernel calls these whatever the limit, and says that a core was dumped.
	const unlessDisabled = "; with ulimit -c 0 it may have kept none"
	switch taker, _, _ := strings.Cut(strings.TrimLeft(p.text, "|@ "), " "); {
	case strings.Contains(taker, "systemd"):
		return fmt.Sprintf("its core went to systemd-coredump on %s: run coredumpctl debug %d there%s", host, d.Pid, unlessDisabled)
	case strings.Contains(taker, "apport"):
		return fmt.Sprintf("its core went to apport on %s: look for /var/lib/apport/coredump/core.*.%d.* there, or in /var/crash%s", host, d.Pid, unlessDisabled)
	case strings.Contains(taker, "abrt"):
		return fmt.Sprintf("its core went to ABRT on %s: run abrt-cli list there%s", host, unlessDisabled)
	default:
		return fmt.Sprintf("its core went to %s on %s, as kernel.core_pattern says; ask the host's administrator where that keeps it", taker, host)
	}
}

// expand returns the file's name, with a star for each part that is not known.
// With guess, it takes the process for one that has a single thread, its program's
// name, and no PID namespace. The known parts pass through quote.
func (p Pattern) expand(d Dump, guess bool, quote func(string) string) string {
	host, _ := os.Hostname()
	pid := strconv.Itoa(d.Pid)
	known := map[byte]string{
		'%': "%", 'p': pid, 's': strconv.Itoa(int(d.Signal)), 'h': host,
		'u': strconv.Itoa(os.Getuid()), 'g': strconv.Itoa(os.Getgid()),
	}
	if guess {
		known['P'], known['i'], known['I'] = pid, pid, pid
		known['f'], known['e'] = d.Program, d.Program[:min(len(d.Program), 15)]
	}
	var name strings.Builder
	hasPid := false
	for text := p.text; text != ""; {
		plain, rest, _ := strings.Cut(text, "%")
		name.WriteString(quote(plain))
		if rest == "" {
			break
		}
		if value, ok := known[rest[0]]; ok {
			name.WriteString(quote(value))
		} else if strings.Contains("PiIfeEtcdC", rest[:1]) { // the kernel drops other letters
			name.WriteByte('*')
		}
		hasPid, text = hasPid || rest[0] == 'p', rest[1:]
	}
	if p.usesPid && !hasPid {
		name.WriteString("." + pid)
	}
	return name.String()
}

func quoteGlob(s string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(s)
}

// isCoreOf keeps a star from matching the program's own files, and a plain name
// from matching the core of an earlier job or of another rank.
func isCoreOf(path string, pid int) bool {
	const typeAt, typeCore = 16, 4 // in an ELF header
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var header [typeAt + 2]byte
	if _, err := io.ReadFull(f, header[:]); err != nil || string(header[:4]) != "\x7fELF" || binary.NativeEndian.Uint16(header[typeAt:]) != typeCore {
		return false
	}
	dumped := dumpedPid(f)
	return dumped == 0 || dumped == pid
}

// dumpedPid returns the process that a 64-bit core is of, or 0 if it cannot tell. The kernel
// puts the notes in the first segment, and that of the process right after its first thread's.
// Package debug/elf does not read notes.
func dumpedPid(core io.ReaderAt) int {
	const classAt, class64, segmentsAt, offsetAt, typeProcess, pidAt = 4, 2, 32, 8, 3, 24
	read := func(at uint64) uint64 {
		var data [8]byte
		_, _ = core.ReadAt(data[:], int64(at)) // zeros lead to 0
		return binary.LittleEndian.Uint64(data[:])
	}
	if byte(read(classAt)) != class64 {
		return 0
	}
	const noteHeader = 3*4 + 8 // sizes of the name and the data, the type, and "CORE"
	note := read(read(segmentsAt) + offsetAt)
	note += noteHeader + read(note)>>32
	if uint32(read(note+8)) != typeProcess {
		return 0
	}
	return int(int32(read(note + noteHeader + pidAt)))
}
