package bootstrap

import (
	"errors"
	"runtime"
	"slices"
	"strings"
)

// A platform is a GOOS and a GOARCH.
type platform struct{ os, arch string }

func (p platform) String() string { return p.os + "/" + p.arch }

func ownPlatform() platform { return platform{runtime.GOOS, runtime.GOARCH} }

// An architecture relates Go's name for a processor to those of uname and ELF.
type architecture struct {
	goarch    string
	uname     []string
	machine   uint16 // e_machine
	wide, big bool   // 64 bits; big-endian
}

func architectures() []architecture {
	return []architecture{
		{"amd64", []string{"x86_64", "amd64"}, 62, true, false},
		{"arm64", []string{"aarch64", "arm64"}, 183, true, false},
		{"ppc64le", []string{"ppc64le"}, 21, true, false},
		{"ppc64", []string{"ppc64"}, 21, true, true},
		{"riscv64", []string{"riscv64"}, 243, true, false},
		{"s390x", []string{"s390x"}, 22, true, true},
		{"loong64", []string{"loongarch64"}, 258, true, false},
		{"386", []string{"i686", "i586", "i386"}, 3, false, false},
		{"arm", []string{"armv7l", "armv8l", "armv6l"}, 40, false, false},
	}
}

// parseUname interprets the output of "uname -sm".
func parseUname(s string) platform {
	system, machine, _ := strings.Cut(s, " ")
	p := platform{strings.ToLower(system), machine}
	for _, a := range architectures() {
		if slices.Contains(a.uname, machine) {
			p.arch = a.goarch
		}
	}
	return p
}

// uname returns what "uname -sm" most likely prints on p.
// A wrong guess costs one round trip.
func (p platform) uname() string {
	machine := p.arch
	for _, a := range architectures() {
		if a.goarch == p.arch && p.os == "linux" {
			machine = a.uname[0]
		}
	}
	return strings.ToUpper(p.os[:1]) + p.os[1:] + " " + machine
}

// elfPrefix is the length of an ELF header up to and including e_machine.
const elfPrefix = 20

// parseELF returns the platform of the program that begins with header.
// Package debug/elf would add its DWARF reader to every upload.
func parseELF(header []byte) (platform, error) {
	if len(header) < elfPrefix || string(header[:4]) != "\x7fELF" {
		return platform{}, errors.New("not a Linux program")
	}
	// Linux programs declare the System V ABI, or the GNU one.
	if abi := header[7]; abi != 0 && abi != 3 {
		return platform{}, errors.New("not a Linux program")
	}
	wide, big := header[4] == 2, header[5] == 2
	low, high := header[18], header[19]
	if big {
		low, high = high, low
	}
	for _, a := range architectures() {
		if a.machine == uint16(high)<<8|uint16(low) && a.wide == wide && a.big == big {
			return platform{"linux", a.goarch}, nil
		}
	}
	return platform{}, errors.New("built for an unknown processor")
}
