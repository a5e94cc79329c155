package exception

import (
	"strings"
	"testing"
)

func TestJuliasErrorOutlastsItsStacks(t *testing.T) {
	const stack = "Stacktrace:\n [1] step(d::Dict)\n   @ Main fit.jl:4\n [2] _start()\n   @ Base ./client.jl:550\nin expression starting at fit.jl:11\n"
	const frames = " [1] step…fit.jl:11"
	caught := func(what string) string {
		return "\n[85] signal " + what + "\n" + strings.Repeat("eval at ./boot.jl:489\n", 2*maxStray) + "Allocations: 1 (Pool: 1; Big: 0); GC: 0\n"
	}
	check(t, "ERROR: LoadError: LoadError: KeyError: no lr\n"+stack+caught("15: Terminated"), outcome{"KeyError", "no lr", frames, false})
	check(t, "ERROR: mesh: not closed\n"+stack, outcome{"ErrorException", "mesh: not closed", frames, false})
	check(t, "ERROR: LoadError: IOError: write: broken pipe (EPIPE)\n"+stack, outcome{"IOError", "write: broken pipe (EPIPE)", frames, true})
	check(t, "ERROR: LoadError: TaskFailedException\n\n    nested task error: flat cell\n    Stacktrace:\n     [1] error\n"+stack,
		outcome{"TaskFailedException", "nested task error: flat cell", "…[1] error…", false})
	check(t, caught("11 (1): Segmentation fault"), outcome{signal, "Segmentation fault", "eval at…", false})
	check(t, "ERROR: no mesh\n"+caught("15: Terminated"), outcome{})
}
