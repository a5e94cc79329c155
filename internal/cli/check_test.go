package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/golaunch/golaunch/launcher"
)

func TestCheckMarksOnlyDifferencesThatMatter(t *testing.T) {
	usual := launcher.HostInfo{
		User: "ann", Arch: "x86_64", CPUs: 64, GPUs: []string{"H100", "H100"}, Memory: 512 << 30,
		OpenFiles: 4096, LockedMemory: -1, StackSize: 8 << 20,
	}
	hosts := []launcher.HostInfo{usual, usual, usual, {Host: "d", Err: errors.New("down")}}
	a, b := &hosts[0], &hosts[1]
	a.Host, b.Host, hosts[2].Host = "a", "b", "c"
	a.GPUs, a.Memory, a.LockedMemory, a.ClockOffset = a.GPUs[:1], 256<<30, 64<<10, -3*time.Second
	b.Memory, b.ClockOffset = 511<<30, 20*time.Millisecond
	want := `
HOST  USABLE  LOGIN   ARCH    CPUS  GPUS     MEMORY  FILES  MEMLOCK    STACK  CLOCK
a     yes     ann     x86_64  64    1 H100*  256G*   4096   64K*       8M     -3.000s*
b     yes     ann     x86_64  64    2 H100   511G    4096   unlimited  8M     +0.020s
c     yes     ann     x86_64  64    2 H100   512G    4096   unlimited  8M     +0.000s
d     NO      failed  -       -     -        -       -      -          -      -
* differs from the other hosts
`
	if got := string(checkTable(hosts)); got != strings.TrimPrefix(want, "\n") {
		t.Errorf("got\n%swant%s", got, want)
	}
}
