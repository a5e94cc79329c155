//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/golaunch/golaunch/test/internal/tools"
)

// dial compares Job.Dial with ssh -L. That takes a program that embeds the library.
func dial(s *site, _ launcher, runs int) (string, error) {
	hosts, err := s.hostNames(1)
	if err != nil {
		return "", err
	}
	program := filepath.Join(s.shared, "dialer")
	if err := tools.Build(program, "github.com/golaunch/golaunch/test/internal/dialer"); err != nil {
		return "", err
	}
	undo, err := s.configure(sameAlgorithms)
	defer undo()
	if err != nil {
		return "", err
	}
	command := fmt.Sprint("bench ", runs)
	cmd := s.user.Command(program, "-quiet", "-H", hosts[0], "-replace-ranks", fmt.Sprint(runs))
	cmd.Stdin = strings.NewReader(command)
	out, err := cmd.CombinedOutput()
	result, ok := strings.CutSuffix(strings.TrimPrefix(string(out), command+": "), "; ok\n")
	if err != nil || !ok {
		return "", fmt.Errorf("%v: %s", cmd.ProcessState, out)
	}
	return result, nil
}
