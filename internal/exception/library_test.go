package exception

import (
	"strings"
	"testing"
)

const (
	warned = "WARNING:root:no cache\n" + traceback + "\n" + `  File "fit.py", line 3, in <module>` + "\n    open(cache)\nFileNotFoundError: cache\n"
	inWork = traceback + "\n" + `  File "fit.py", line 8, in work` + "\n    step()\n"
	logged = inWork + "OSError: handled\n"
	noLoss = "ValueError: no loss\n"

	richBox = `╭──── Traceback (most recent call last) ────╮
│ /app/fit.py:9 in work                     │
│                                           │
│    8 def work():                          │
│ ❱  9 │   step()                           │
╰───────────────────────────────────────────╯
`
)

func TestFatalErrorIsFoundInTheFormsThatLibrariesGiveIt(t *testing.T) {
	const spawned = traceback + "\n" + `  File "fit.py", line 12, in <module>` + "\n    spawn(work)\n" +
		"torch.multiprocessing.spawn.ProcessRaisedException:\n\n-- Process 0 terminated with the following error:\n" + inWork
	const loguru = traceback + "\n\n" + `> File "fit.py", line 13, in <module>` + "\n    work()\n    └ <function work>\n\n"
	const atExit = traceback + "\n" + `  File "util.py", line 3, in _run_finalizers` + "\n    rmtree()\nOSError: not empty\n"
	const node = "app.js:5\n  throw er;\n  ^\n\nError: read ECONNRESET\n    at read (net.js:2:1) {\n  syscall: 'read'\n}\n\nNode.js v20.20.2\n"
	want := outcome{"ValueError", "no loss", pythonStack, false}
	check(t, spawned+noLoss+atExit, want)
	check(t, spawned+"RuntimeError: Connection closed by peer\n", outcome{"RuntimeError", "Connection closed by peer", pythonStack, true})
	check(t, warned+hydraHeading+" []\n"+inWork+noLoss, want)
	check(t, hydraHeading+" []\n"+inWork+noLoss+atExit, want)
	check(t, logged+loguru+noLoss, want)
	check(t, logged+richBox+noLoss, outcome{"ValueError", "no loss", traceback + "\n  /app/fit.py:9 in work\nValueError: no loss", false})
	check(t, richBox+"RuntimeError: [gloo/pair.cc:5] Connection\nclosed by peer\n", outcome{"RuntimeError", "[gloo/pair.cc:5] Connection closed by peer", pythonStack, true})
	check(t, richBox+noLoss+"wandb: Connection reset\n", outcome{"ValueError", "no loss\nwandb…", pythonStack, false})
	for _, later := range []string{loguru + "BrokenPipeError: at exit\n", richBox + "BrokenPipeError: at exit\n", node} {
		check(t, stderrOf(t, "python-key")+"ERROR\n"+later, captured["python-key"])
	}
	check(t, warned+richBox+noLoss+atExit, outcome{"ValueError", "no loss", pythonStack, false})
	check(t, traceback+"\n"+`  File "<string>", line 1, in <module>`+"\nModuleNotFoundError: cupy\n"+node, outcome{"Error", "read ECONNRESET", "    at read…", true})
	check(t, richBox+"ImportError: apex\nERROR\n"+inWork+noLoss, want)
	check(t, "fatal Fortran runtime error(f.f90:7): no file\n", outcome{"Fortran runtime error", "no file (f.f90:7)", "", false})
	check(t, "Fortran ERROR STOP: code 3\n", outcome{errorStop, "3", "", false})
	check(t, "a.rb:3:in `write': Broken pipe (Errno::EPIPE)\n"+strings.Repeat("\tfrom a.rb:3:in `loop'\n", 5), outcome{consequence: true})
	check(t, inWork+"errors_impl.UnavailableError: Graph execution error:\n\n  File x\n\nCollective ops is aborted by: Socket closed\n",
		outcome{"errors_impl.UnavailableError", "Graph…", pythonStack, true})
	check(t, node, outcome{"Error", "read ECONNRESET", "    at read…", true})
	check(t, strings.Replace(node, "read ECONNRESET", "not equal:\n\n1 !== 2\n", 1), outcome{"Error", "not equal:\n\n1 !== 2", "    at read…", false})
	check(t, strings.Replace(node, " read ECONNRESET", "\nnot equal", 1), outcome{"Error", "not equal", "    at read…", false})
	check(t, "F20270102 12:39:38.954244  5270 a.cc:2] Check failed: n == 4\n", outcome{fatalLog, "Check failed: n == 4", "", false})
}

func TestReasonIsWhatTheProgramSaidBeforeItGaveUp(t *testing.T) {
	const said = "cannot open mesh.h5"
	const mpich = "\nAbort(2) on node 1 (rank 1 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 2) - process 1\n"
	const openMPI = "\n" + openMPIRule + "\nMPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD\nwith errorcode 2.\n" + openMPIRule + "\n"
	const frames = "#0  0x7f22 in ???\n#1  0x561e in f\n\tat f.f90:5\n"
	const petsc = "[1]PETSC ERROR: "
	const terminating = "==7== Process terminating with default action of signal 11 (SIGSEGV)\n==7==    at 0x109207: main (a.c:5)"
	for stderr, want := range map[string]string{
		said + mpich:   said,
		said + openMPI: said,
		"bad:\n  at least one GPU\n    1: dial [::1]:5": "bad:\n  at least one GPU\n    1: dial [::1]:5",
		mpich: "",
		said + "\n\n" + hydraFooter + " for a complete stack trace.\n":                                                                                   said,
		said + "\n----- Native stack trace -----\n\n 1: 0xb78db3 node::Abort() [node]\n10: 0x10fb205  [node]\n":                                          said,
		terminating + "\n==7==  If you believe this happened as a result of a stack\n==7==  overflow\n":                                                  terminating,
		said + "\n   at A.F(Int32 n)\nerror: called from\n    f at line 2 column 15\nstack traceback:\n\t[C]: in ?\n\tmain::f() called at a.pl line 1\n": said,
		"bad:\n  [1] no mesh\n  EOF at line 3 column 2\n  at start (late)":                                                                               "bad:\n  [1] no mesh\n  EOF at line 3 column 2\n  at start (late)",
		"[1] --> FOAM FATAL IO ERROR:\n[1] no file p\n[1]\n[1]     From read()\n[1]\nFOAM parallel run exiting\n" + openMPI:                              "[1] --> FOAM FATAL IO ERROR:\n[1] no file p",
		"Fatal error:\nno grid for\n4 ranks\n\nFor more information, see\nthe website\n":                                                                 "Fatal error:\nno grid for\n4 ranks",
		said + "\nERROR STOP 1\n\nError termination. Backtrace:\n" + frames:                                                                              said,
		said + "\nERROR STOP no mesh\n": "",
		said + "\n" + frames:            said,
		said + "\n" + inWork + noLoss:   "",
		petsc + "------\n" + petsc + "a\n" + petsc + "b\n" + petsc + "See the FAQ" + openMPI: petsc + "a\n" + petsc + "b",
	} {
		if got := Reason(Find(stderr), stderr); got != want {
			t.Errorf("for %q got %q, want %q", stderr, got, want)
		}
	}
}
