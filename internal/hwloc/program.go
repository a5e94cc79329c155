package hwloc

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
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

// A Program is what a file's own header tells of its libraries. That of a script has none.
type Program struct {
	path, loader string
	needed       []string
}

// namesMPI reports whether the program itself is linked against an MPI library.
func (p Program) namesMPI() bool {
	return slices.ContainsFunc(p.needed, func(name string) bool { return strings.HasPrefix(name, "libmpi") })
}

// AsksLate reports whether the program is linked against an MPI library of MPICH's kind.
// That asks for the topology only after it has done other work.
func (p Program) AsksLate() bool {
	return slices.ContainsFunc(p.needed, func(name string) bool { return isMPI(name, "12", "0") }) // MPICH, and MVAPICH
}

func isMPI(library string, versions ...string) bool {
	stem, version, _ := strings.Cut(library, ".so.")
	return strings.HasPrefix(stem, "libmpi") && slices.Contains(versions, version)
}

// runtimes are the libraries that most programs have, and that lead to no MPI.
var runtimes = []string{"libc", "libm", "libdl", "librt", "libpthread", "libutil", "libz", "libtinfo", "libgcc_s", "libstdc++", "libgfortran", "libgomp"}

// IsOpenMPI reports whether the program loads Open MPI, of version 2 to 5,
// be it through another library. The loader is asked only if the header leaves that open.
func (p Program) IsOpenMPI(run Runner, env []string) bool {
	names := p.needed
	if !p.namesMPI() && slices.ContainsFunc(names, func(name string) bool {
		stem, _, _ := strings.Cut(name, ".so")
		return !slices.Contains(runtimes, stem)
	}) {
		names = slices.Collect(maps.Keys(p.libraries(run, env)))
	}
	return slices.ContainsFunc(names, func(name string) bool { return isMPI(name, "40", "20") })
}

// WillAsk reports whether the program is linked against an MPI library that asks its
// launcher for the topology. It also returns the libhwloc that it will load, if any.
// For any other program it starts no process.
func (p Program) WillAsk(run Runner, env []string) (library string, ok bool) {
	if !p.namesMPI() {
		return "", false
	}
	for name, path := range p.libraries(run, env) {
		switch {
		case strings.HasPrefix(name, "libhwloc"):
			library = max(library, resolve(path)) // of two, always the same
		case strings.HasPrefix(name, "libmpi"):
			if neverAsks().MatchString(filepath.Base(resolve(path))) {
				return "", false
			}
			ok = true
		}
	}
	return library, ok
}

// libraries returns the paths of all that the program will load, by name, as ldd does. The program does not run.
func (p Program) libraries(run Runner, env []string) map[string]string {
	if p.loader == "" {
		return nil
	}
	output, err := run(env, p.loader, "--list", resolve(p.path))
	if err != nil {
		return nil
	}
	paths := make(map[string]string)
	for line := range strings.Lines(output) { // as in "libmpi.so.40 => /usr/lib/libmpi.so.40 (0x7f00)"
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " => ")
		if path, _, found := strings.Cut(rest, " (0x"); found {
			paths[name] = path
		}
	}
	return paths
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

// ReadProgram reads the header of a 64-bit ELF program. Package debug/elf would add much to what each host is sent.
func ReadProgram(path string) Program {
	const (
		ptLoad, ptDynamic, ptInterp = 1, 2, 3
		dtNeeded, dtStrtab          = 1, 5
	)
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a named pipe
	if err != nil {
		return Program{}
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
		return Program{}
	}
	segments := make([]segment, binary.NativeEndian.Uint16(header[56:]))
	if !read(binary.NativeEndian.Uint64(header[32:]), segments) {
		return Program{}
	}
	p := Program{path: path}
	var dynamic []uint64 // tags and values in turn
	for _, s := range segments {
		switch s.Type {
		case ptInterp:
			p.loader = text(s.Offset)
		case ptDynamic:
			if dynamic = make([]uint64, min(s.Size/16, 4096)*2); !read(s.Offset, dynamic) {
				return Program{}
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
		if dynamic[i] == dtNeeded {
			p.needed = append(p.needed, text(names+dynamic[i+1]))
		}
	}
	return p
}
