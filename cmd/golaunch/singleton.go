package main

// singleton serves an MPICH program that was started with no launcher.
// It reports whether args asked for that.
func singleton(args []string) (code int, ok bool) {
	return 0, false
}
