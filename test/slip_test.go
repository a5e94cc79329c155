//go:build linux

package test

import "testing"

func TestReportOverwritesNoProgram(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"fit.py": "import torch\n", "a.out": "\x7fELF...", "run": "#!/bin/sh\n"} {
		golaunch(t, "-np", "2", "--report", name).write(name, text).exits(125).reports("overwrite the program "+name).holds(name, text)
	}
}

func TestSlipThatLooksLikeAMissingProgramIsNamed(t *testing.T) {
	t.Parallel()
	for advice, args := range map[string][]string{
		"type it again":     {"\u2013np", "2", "true"},
		"use -x":            {"FOO=1", "true"},
		"Windows line ends": {"true\r"},
		"from /usr;":        {"--wdir", "/usr", "./a.out"},
	} {
		golaunch(t, args...).exits(127).reports(advice)
	}
}
