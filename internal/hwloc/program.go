package hwloc

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// neverAsks matches MPI libraries that take no topology from a launcher:
// Intel MPI, and MPICH up to 4.0.
var neverAsks = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^libmpi(ch)?\.so\.12\.[012]\.`) })

// AsksLate reports whether program is linked against an MPI library of MPICH's kind.
// That asks for the topology only after it has done other work.
func AsksLate(program string) bool {
	_, names := mpiLoader(program)
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasSuffix(name, ".so.12") || strings.HasSuffix(name, ".so.0") // MPICH, and MVAPICH
	})
}

// IsOpenMPI reports whether program is linked against Open MPI, of version 2 to 5.
func IsOpenMPI(program string) bool {
	_, names := mpiLoader(program)
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.HasSuffix(name, ".so.40") || strings.HasSuffix(name, ".so.20")
	})
}

// WillAsk reports whether program is linked against an MPI library that asks its
// launcher for the topology. It also returns the libhwloc that it will load, if any.
// For any other program it only reads a few bytes.
func WillAsk(run Runner, env []string, program string) (library string, ok bool) {
	loader, libraries := mpiLoader(program)
	if loader == "" || len(libraries) == 0 {
		return "", false
	}
	// This is what ldd does. The program does not run.
	output, err := run(env, loader, "--list", resolve(program))
	if err != nil {
		return "", false
	}
	for line := range strings.Lines(output) { // as in "libmpi.so.40 => /usr/lib/libmpi.so.40 (0x7f00)"
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " => ")
		path, _, found := strings.Cut(rest, " (0x")
		switch {
		case found && strings.HasPrefix(name, "libhwloc"):
			library = resolve(path)
		case found && strings.HasPrefix(name, "libmpi"):
			if neverAsks().MatchString(filepath.Base(resolve(path))) {
				return "", false
			}
			ok = true
		}
	}
	return library, ok
}

func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// A segment is an entry in the program header table of a 64-bit ELF file.
type segment struct {
	Type, Flags                    uint32
	Offset, Address, _, Size, _, _ uint64
}

// mpiLoader returns the loader of a 64-bit ELF program, and the MPI libraries
// that it names. Package debug/elf would add much to what each host is sent.
func mpiLoader(program string) (loader string, libraries []string) {
	const (
		ptLoad, ptDynamic, ptInterp = 1, 2, 3
		dtNeeded, dtStrtab          = 1, 5
	)
	f, err := os.OpenFile(program, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a named pipe
	if err != nil {
		return "", nil
	}
	defer f.Close()
	read := func(offset uint64, into any) bool {
		return binary.Read(io.NewSectionReader(f, int64(offset), 1<<20), binary.NativeEndian, into) == nil
	}
	text := func(offset uint64) string {
		b := make([]byte, 1024)
		_, _ = f.ReadAt(b, int64(offset)) // the rest stays zero
		b, _, _ = bytes.Cut(b, []byte{0})
		return string(b)
	}

	var header [64]byte
	if !read(0, header[:]) || string(header[:5]) != "\x7fELF\x02" {
		return "", nil
	}
	segments := make([]segment, binary.NativeEndian.Uint16(header[56:]))
	if !read(binary.NativeEndian.Uint64(header[32:]), segments) {
		return "", nil
	}
	var dynamic []uint64 // tags and values in turn
	for _, s := range segments {
		switch s.Type {
		case ptInterp:
			loader = text(s.Offset)
		case ptDynamic:
			if dynamic = make([]uint64, min(s.Size/16, 4096)*2); !read(s.Offset, dynamic) {
				return "", nil
			}
		}
	}
	var names uint64 // where the string table is in the file
	for i := 0; i < len(dynamic); i += 2 {
		for _, s := range segments {
			if within := dynamic[i+1] - s.Address; dynamic[i] == dtStrtab && s.Type == ptLoad && within < s.Size {
				names = s.Offset + within
			}
		}
	}
	for i := 0; i < len(dynamic); i += 2 {
		if dynamic[i] != dtNeeded {
			continue
		}
		if name := text(names + dynamic[i+1]); strings.HasPrefix(name, "libmpi") {
			libraries = append(libraries, name)
		}
	}
	return loader, libraries
}
