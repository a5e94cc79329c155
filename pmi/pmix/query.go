package pmix

import "slices"

// query serves LIST(query), where a query is an i32 and that many keys, and a
// size and that many infos. The reply is LIST(info).
func (s *Session) query(r *request) {
	keys := slices.Concat(list(&r.decoder, maxItems, func() []string {
		keys := repeat(&r.decoder, uint64(r.u32()), maxItems, r.string)
		repeat(&r.decoder, r.size(), maxItems, r.info)
		return keys
	})...)
	if r.err != nil {
		return
	}
	// No process sets are defined, beyond those that MPI itself does.
	known := infos{{key: "pmix.qry.psetnum", value: sizeValue(0)}, {key: "pmix.qry.psets", value: value{typeString, message{}.u32(0)}}}
	known = slices.DeleteFunc(known, func(i info) bool { return !slices.Contains(keys, i.key) })
	if len(known) == 0 {
		r.answer(statusNotSupported)
		return
	}
	m := statusOK.reply().list(len(known))
	for _, i := range known {
		m = m.info(i)
	}
	r.send(m)
}
