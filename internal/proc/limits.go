package proc

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// LimitsVar tells a keeper the limits for its daemon, as words from [Limits].
const LimitsVar = "GOLAUNCH_LIMITS"

// umask stands among the numbers of the resources.
const umask = -1

// Limits returns the umask and the soft limits that a child would inherit and
// that srun passes on, as words of the form RESOURCE=VALUE.
func Limits() ([]string, error) {
	// Only a child can tell these two: Go raises its own limit on files, and
	// to read the umask is to change it.
	out, err := exec.Command("/bin/sh", "-c", "umask; ulimit -Sn").Output()
	var mask, files uint64
	if err == nil {
		_, err = fmt.Sscanf(string(out), "%o\n%d", &mask, &files)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the umask and the limits: %w", err)
	}
	words := []string{fmt.Sprintf("%d=%d", umask, mask), fmt.Sprintf("%d=%d", unix.RLIMIT_NOFILE, files)}
	for _, resource := range []int{
		unix.RLIMIT_AS, unix.RLIMIT_CORE, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE,
		unix.RLIMIT_MEMLOCK, unix.RLIMIT_NPROC, unix.RLIMIT_RSS, unix.RLIMIT_STACK,
	} {
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(resource, &limit) // fails only for an unknown resource
		words = append(words, fmt.Sprintf("%d=%d", resource, limit.Cur))
	}
	return words, nil
}

// TakeLimits gives this process those of [LimitsVar], as far as its hard limits
// allow, and returns env without that variable.
func TakeLimits(env []string) ([]string, error) {
	i := slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, LimitsVar+"=") })
	if i < 0 {
		return env, nil
	}
	for word := range strings.FieldsSeq(env[i][len(LimitsVar)+1:]) {
		var resource int
		var value uint64
		_, err := fmt.Sscanf(word, "%d=%d", &resource, &value)
		if err == nil {
			err = setLimit(resource, value)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot set the job's limit %.40q: %w", word, err)
		}
	}
	return slices.Delete(env, i, i+1), nil
}

func setLimit(resource int, value uint64) error {
	if resource == umask {
		syscall.Umask(int(value))
		return nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	limit.Cur = min(value, limit.Max)
	return syscall.Setrlimit(resource, &limit)
}
