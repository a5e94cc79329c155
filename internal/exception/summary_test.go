package exception

import "testing"

func TestOnlyAClosingSummaryIsCut(t *testing.T) {
	const said = "send: Broken pipe\n"
	const heap = "==7== HEAP SUMMARY:\n==7==   in use at exit: 0 bytes\n==7== \n"
	for _, summary := range []string{
		"Command exited with non-zero status 3\n0.00user 0.00system 0:00.00elapsed 33%CPU\n0inputs+0outputs (0major+88minor)pagefaults 0swaps\n",
		"Command exited with non-zero status 6\n\tCommand being timed: \"a\"\n\tExit status: 0\n",
		"0.00user 0.00system 0:00.00elapsed 33%CPU (0avgtext)k\n0inputs+0outputs (0major+88minor)pagefaults 0swaps\n",
		"\tCommand being timed: \"a\"\n\tExit status: 0\n",
		"real\t0m0.002s\nuser\t0m0.001s\nsys\t0m0.000s\n",
		" Performance counter stats for 'a':\n\n   1.35 msec task-clock\n\n   0.01 seconds sys\n\n",
		"% time     seconds  usecs/call\n------ ---\n  0.00    0.000000 read\n100.00    0.000000 total\n",
		heap + "==7== ERROR SUMMARY: 0 errors from 0 contexts\n",
		"==7== I   refs:  9\n==7== \n==7== LL miss rate:  0.1%\n",
		"==7== I   refs:  9\n",
		"==7== I   refs:  9\n==7== Mispred rate:  0.1%\n",
		"==7== Events    : Ir\n==7== I   refs:  9\n==7== LL miss rate:  0.1%\n",
	} {
		if got := WithoutSummary(said + summary); got != said {
			t.Errorf("of %q, %q is left", summary, got)
		}
		for _, more := range []string{said, "user quota exceeded\n", " ERROR: singular\n"} {
			if text := summary + more; WithoutSummary(text) != text {
				t.Errorf("%q was cut, though the program had more to say", text)
			}
		}
	}
	if got := WithoutSummary(timeSignal + "11\n\tExit status: 0\n"); got != timeSignal+"11\n" {
		t.Errorf("of a crash, %q is left", got)
	}
	if got := OwnWords(said + timeSignal + "6\n"); got != said {
		t.Errorf("the program is taken to have said %q", got)
	}
	for _, text := range []string{"", "\n", "real part is NaN\n", "user bob is unknown\n\tExit status: 3\n", "no input0.00user 0:00.00elapsed 9%CPU (0k)\n(8minor)pagefaults 0swaps\n", heap + "==7== ERROR SUMMARY: 10 errors from 1 contexts\n"} {
		if got := WithoutSummary(text); got != text {
			t.Errorf("of %q, %q is left", text, got)
		}
	}
}
