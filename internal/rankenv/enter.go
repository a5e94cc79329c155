package rankenv

import (
	"slices"
	"strconv"
	"strings"
)

// Beside returns the environment of a command beside the rank that has env and pid.
// An MPI program must not pass for the rank there, nor report its errors as the rank's.
func Beside(env []string, pid int) []string {
	list, _ := Lookup(env, defaultsVar)
	defaults := strings.Fields(list)
	env = slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name := nameOf(pair)
		switch family, _, _ := strings.Cut(name, "_"); family {
		case "PMI", "PMIX", "OMPI", "MPI", "HYDRA":
			return isIdentity(name) || slices.Contains(defaults, pair)
		}
		return name == "GOLAUNCH_ERROR_FILE" || name == "TORCHELASTIC_ERROR_FILE"
	})
	return Set(env, "GOLAUNCH_PID", strconv.Itoa(pid))
}

// Set returns env, which it may change, with one entry for a variable.
func Set(env []string, name, value string) []string {
	return append(slices.DeleteFunc(env, func(pair string) bool { return nameOf(pair) == name }), name+"="+value)
}
