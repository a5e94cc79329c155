package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// transferFlags are the rows for hosts that share no folder with the head.
var transferFlags = []flag{
	{names: "ship", value: "PATH", basic: true, help: "send this file or folder to each host, and run there",
		set: list(func(o *Options) *[]string { return &o.Job.Ship })},
	{names: "ship-limit", env: "GOLAUNCH_SHIP_LIMIT", value: "SIZE", help: "refuse to ship more than this, as in 20G (default: 4G)",
		set: (*Options).setShipLimit},
	{names: "preload-binary", help: "ship the program, also from PATH",
		set: on(func(o *Options) *bool { return &o.Job.PreloadBinary })},
	{names: "preload-files", value: "LIST", help: "ship these files, each under its relative path", set: (*Options).setPreloadFiles},
	{names: "collect", value: "PATH", help: "bring this back from each host when the job has ended",
		set: list(func(o *Options) *[]string { return &o.Job.Collect })},
	{names: "collect-to", value: "DIR", help: "where it goes, as DIR/HOST/PATH (default: collected)",
		set: text(func(o *Options) *string { return &o.Job.CollectTo })},
	{names: "login-env", help: "give ranks their host's login environment in place of ours",
		set: on(func(o *Options) *bool { return &o.Job.LoginEnv })},
}

func (o *Options) setShipLimit(v string) error {
	number, scale := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(v), "B"), "I"), 1.0
	if i := strings.IndexAny(number, "KMGT"); i == len(number)-1 && i > 0 {
		number, scale = number[:i], math.Pow(1024, float64(1+strings.Index("KMGT", number[i:])))
	}
	n, err := strconv.ParseFloat(number, 64)
	if n *= scale; err != nil || !(n >= 1 && n < 1<<62) {
		return fmt.Errorf("%q is not a size; write bytes, or one such as 500M or 20G", v)
	}
	o.Job.ShipLimit = int64(n)
	return nil
}

func (o *Options) setPreloadFiles(v string) error {
	for name := range strings.FieldsFuncSeq(v, func(c rune) bool { return c == ',' }) {
		o.Job.PreloadFiles = append(o.Job.PreloadFiles, name)
		for _, suffix := range []string{".tar", ".tgz", ".gz", ".bz", ".bz2"} {
			if strings.HasSuffix(name, suffix) {
				o.Warnings = append(o.Warnings, "--preload-files ships "+name+" as it is, where Open MPI would unpack it; unpack it first, and use --ship")
			}
		}
	}
	return nil
}

func (o *Options) checkTransfer() error {
	if o.Job.CollectTo != "" && len(o.Job.Collect) == 0 {
		return errors.New("--collect-to goes with --collect; name what to bring back")
	}
	if j := o.Job; o.given["ship-limit"] && len(j.Ship)+len(j.PreloadFiles) == 0 && !j.PreloadBinary {
		return errors.New("--ship-limit goes with --ship; name what to send")
	}
	if o.Job.LoginEnv && o.given["prefix"] {
		return errors.New("--prefix adds to the head's PATH, which --login-env replaces; add the folder in the hosts' start-up files")
	}
	return nil
}
