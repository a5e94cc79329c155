package pmix

import (
	"path"
	"slices"
	"strings"
)

// abort serves [status code] [string message] LIST(proc). Whichever ranks the
// list names, the run ends.
func (s *Session) abort(r *request) {
	code, text := int32(r.one().u32()), r.one().string()
	if r.err != nil {
		return
	}
	if text == "N/A" { // how Open MPI 4 says nothing
		text = ""
	}
	s.backend.Abort(int(code), text)
	r.answer(statusOK)
}

// log serves [u64 time] LIST(info data) LIST(info directives). Open MPI 5 prints
// its help texts this way, and they are lost if refused.
func (s *Session) log(r *request) {
	r.one().take(8)
	data, directives := r.infos(), r.infos()
	if r.err != nil {
		return
	}
	var topic string
	file, entry := directives.text("pmix.log.key"), directives.text("pmix.log.val")
	if directives.flag("pmix.log.agg") && file+entry != "" {
		topic = file + ":" + entry
	}
	st := statusNotSupported // as for syslog and e-mail
	for _, i := range data {
		if i.key == "pmix.log.stderr" || i.key == "pmix.log.stdout" {
			s.backend.Log(topic, i.text())
			st = statusOK
		}
	}
	r.answer(st)
}

// jobControl serves LIST(proc) LIST(info), but only to register paths for removal.
func (s *Session) jobControl(r *request) {
	r.procs()
	options := r.infos()
	if r.err != nil {
		return
	}
	// The Backend removes a folder with all in it, so a client that wants
	// anything spared is better served by nothing.
	wholeFolders := options.flag("pmix.clnup.recurse") &&
		!slices.ContainsFunc([]string{"pmix.clnup.empty", "pmix.clnup.ignore", "pmix.clnup.lvtop"}, options.flag)

	st := statusNotSupported
	var paths []string
	for _, i := range options {
		isFolder := i.key == "pmix.reg.cleanupdir"
		if !isFolder && i.key != "pmix.reg.cleanup" {
			continue
		}
		st = statusOK
		if !isFolder || wholeFolders {
			paths = append(paths, splitPaths(i.text())...)
		}
	}
	if slices.ContainsFunc(paths, unremovable) {
		r.answer(statusBadParameter)
		return
	}
	for _, p := range paths {
		s.backend.RemoveLater(p)
	}
	r.answer(st)
}

// splitPaths splits a list at its commas. Clients do not escape those within a
// name, and taking /data/a,b/tmp for a list would remove /data/a.
func splitPaths(list string) []string {
	if paths := strings.SplitN(list, ",", maxItems); !slices.ContainsFunc(paths, unremovable) {
		return paths
	}
	return []string{list}
}

// unremovable reports whether p is the root, or relative to a folder that only
// the client knows.
func unremovable(p string) bool { return !path.IsAbs(p) || path.Clean(p) == "/" }
