//go:build !linux

package step

// threadSettings are empty, since Slurm's nodes run Linux.
type threadSettings struct{}

func readThreadSettings() threadSettings { return threadSettings{} }

func (*threadSettings) apply() {}
