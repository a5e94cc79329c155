package role

// Self returns a path that runs this program, even if its file has since been
// rebuilt or removed.
func Self() (string, error) { return "/proc/self/exe", nil }
