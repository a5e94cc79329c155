package proc

// Runs reports whether the process that had this id and [Birth] has yet to end.
func Runs(pid int, birth string) bool { return birth != "" && Birth(pid) == birth }
