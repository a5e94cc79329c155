package gpu

import (
	"fmt"
	"strings"
)

// An Xid is an error that the driver has raised for a GPU. It names no process.
type Xid struct {
	GPU  string // the Device's ID
	Text string // its number, what that means, the GPU, and what to try

	lasting bool // the GPU stays unfit for later programs
}

// newXid puts the error with the given number into words.
func newXid(number uint64, d Device) Xid {
	where := d.ID
	if about := strings.TrimSpace(d.Name + " " + d.Bus); about != "" {
		where += " (" + about + ")"
	}
	meaning, advice := explain(number)
	text := fmt.Sprintf("Xid %d on %s: %s; %s", number, where, meaning, advice)
	return Xid{GPU: d.ID, Text: text, lasting: advice == reset || advice == reboot}
}

// What to try.
const (
	debug  = "this is usually the program's fault: run it under compute-sanitizer"
	rerun  = "run the job again, and have the GPU checked if this recurs"
	reset  = "have the GPU reset, or leave it out of CUDA_VISIBLE_DEVICES"
	reboot = "leave the host out until it has been restarted and checked"
)

// explain covers the errors that compute jobs commonly meet.
func explain(number uint64) (meaning, advice string) {
	switch number {
	case 8:
		return "the GPU stopped making progress", rerun
	case 13:
		return "a kernel raised an exception, such as for an index out of range", debug
	case 31:
		return "the GPU touched an address that is not mapped", debug
	case 32:
		return "commands for the GPU arrived damaged", rerun
	case 43:
		return "the GPU abandoned a program's work after a fault", debug
	case 45:
		return "the driver discarded the work of a program that was ending", "look for an earlier error"
	case 48:
		return "GPU memory had a double-bit error", reset
	case 61, 62:
		return "a controller inside the GPU halted", reset
	case 63:
		return "the GPU marked faulty memory for replacement", "have the GPU reset when it is idle"
	case 64:
		return "the GPU could not replace faulty memory", reboot
	case 68:
		return "the video decoder raised an exception", rerun
	case 74:
		return "an NVLink connection failed", reset
	case 79:
		return "the GPU no longer answers on the PCI bus", reboot
	case 92:
		return "GPU memory is having many corrected errors", "have the GPU checked"
	case 94:
		return "GPU memory had an error that harmed only the program using it", rerun
	case 95:
		return "GPU memory had an error that may have harmed every program on the GPU", reset
	case 109:
		return "a switch between programs on the GPU timed out", rerun
	case 119, 120:
		return "the GPU's firmware failed or stopped answering", reset
	case 140:
		return "GPU memory had an error that the driver could not recover from", reset
	case 154:
		return "the driver asks for a recovery action after another error", "nvidia-smi -q says which"
	}
	return "the driver reported an error", "see the host's kernel log and NVIDIA's catalogue of Xid errors"
}
