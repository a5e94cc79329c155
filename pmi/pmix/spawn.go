package pmix

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/golaunch/golaunch/pmi"
)

// maxStrings bounds the arguments of a program, and its variables.
const maxStrings = 1 << 16

// spawn serves LIST(info) LIST(app). The reply describes the new job.
func (s *Session) spawn(r *request) {
	options := r.infos()
	shared := settingsOf(options)
	apps := list(&r.decoder, maxItems, func() pmi.App { return r.app(shared) })
	if r.err != nil {
		return
	}
	// Open MPI 4 tells only the rank that asked of a failure, and the others
	// wait for ever. Version 5 calls itself "ompi5". The release of libpmix would
	// be no guide, since distributions pair either with 4.2 or 5.
	fatal := options.text("pmix.pers") == "ompi" && s.self.Job.Size > 1
	if !fatal && (len(apps) == 0 || slices.ContainsFunc(apps, func(a pmi.App) bool { return a.Args[0] == "" || a.Ranks == 0 })) {
		r.answer(statusBadParameter)
		return
	}
	if !r.hold(1) {
		return
	}
	info := keysOf(handOut(options, apps))
	s.backend.Spawn(&pmi.Spawn{Apps: apps, Info: info, Fatal: fatal}, func(job *pmi.Job, err error) {
		r.release()
		if err != nil {
			r.answer(statusLaunchFailed)
			return
		}
		r.send(append(statusOK.reply(), s.describe(job)...))
	})
}

// settings are the infos that may be given for a whole job or for one program.
type settings struct{ dir, path, hosts string }

func settingsOf(options infos) settings {
	return settings{
		dir:   options.text("pmix.wdir"),
		path:  options.text("pmix.prefix"),
		hosts: options.text("pmix.host"),
	}
}

// keysOf returns as KEY=VALUE the infos that are left for the back end.
func keysOf(options infos) (pairs []string) {
	for _, i := range options {
		switch i.key {
		case "pmix.wdir", "pmix.prefix", "pmix.host", "pmix.pers":
		case "pmix.fwd.stdout", "pmix.fwd.stderr", "pmix.fwd.stddiag": // output is always forwarded
		default:
			pairs = append(pairs, i.key+"="+formatKey(i))
		}
	}
	return pairs
}

func formatKey(i info) string {
	switch {
	case i.kind == typeString:
		return i.text()
	case i.key == "pmix.stdin" && i.number() == math.MaxUint32:
		return "none"
	case i.kind == typeBool || hasWidthCode(i.kind) || isFixedInteger(i.kind):
		return strconv.FormatUint(i.number(), 10)
	}
	return "true" // as for any info that is present
}

// handOut gives the programs their own keys back, and returns the rest. Open MPI
// puts each program's keys about mapping among the job's, so only a key that every
// program has can be traced to them.
func handOut(options infos, apps []pmi.App) infos {
	for _, key := range []string{"pmix.mapby", "pmix.bindto", "pmix.rankby", "pmix.ppr"} {
		others := slices.DeleteFunc(slices.Clone(options), func(i info) bool { return i.key == key })
		if len(apps) < 2 || len(options)-len(others) != len(apps) {
			continue
		}
		for n, pair := range keysOf(slices.DeleteFunc(slices.Clone(options), func(i info) bool { return i.key != key })) {
			apps[n].Info = append(apps[n].Info, pair)
		}
		options = others
	}
	return options
}

// app consumes a command, an int and that many arguments, an i32 and that many
// variables, a folder, an int number of ranks, a size and that many infos.
func (d *decoder) app(shared settings) pmi.App {
	app := pmi.App{Args: []string{d.string()}}
	if argv := repeat(d, d.size(), maxStrings, d.string); len(argv) > 0 {
		app.Args = append(app.Args, argv[1:]...)
	}
	app.Env = slices.DeleteFunc(repeat(d, uint64(d.u32()), maxStrings, d.string), describesHost)
	app.Dir = d.string()
	if ranks := d.size(); ranks <= math.MaxInt32 {
		app.Ranks = int(ranks)
	}
	options := repeat(d, d.size(), maxItems, d.info)
	own := settingsOf(options)
	app.Info = keysOf(options)

	app.Path, app.Hosts = cmp.Or(own.path, shared.path), cmp.Or(own.hosts, shared.hosts)
	if dir := cmp.Or(own.dir, shared.dir); path.IsAbs(dir) {
		app.Dir = dir
	} else if dir != "" {
		app.Dir = path.Join(app.Dir, dir)
	}
	return app
}

// describesHost reports whether a variable may be wrong on another host. Open MPI
// passes on all of its OMPI_MCA_ variables, including those that the launcher set
// for the parent's host. A value that the user chose is inherited anyway.
func describesHost(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	setting, ok := strings.CutPrefix(name, "OMPI_MCA_")
	return ok && (setting == "mpi_yield_when_idle" || strings.HasSuffix(setting, "_backing_directory"))
}
