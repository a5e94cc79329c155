package exchange

import (
	"fmt"

	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/pmi"
)

func (r *Rank) Spawn(s *pmi.Spawn, done func(*pmi.Job, error)) { r.SpawnWithFiles(s, nil, done) }

// SpawnWithFiles is like Spawn, for a request whose keys name host files.
func (r *Rank) SpawnWithFiles(s *pmi.Spawn, files []proto.HostFile, done func(*pmi.Job, error)) {
	m := &proto.Spawn{Parent: r.Proc, Info: s.Info, Files: files, Fatal: s.Fatal}
	for _, a := range s.Apps {
		m.Apps = append(m.Apps, proto.App{Ranks: a.Ranks, Args: a.Args, Dir: a.Dir, Path: a.Path, Env: a.Env})
		m.Hosts, m.AppInfo = append(m.Hosts, a.Hosts), append(m.AppInfo, a.Info)
	}
	for key, value := range s.Data {
		m.Data = append(m.Data, proto.Entry{Key: key, Value: value})
	}
	m.Call = r.call(func(m *proto.Reply, err error) {
		switch j := r.node.jobByID(m.Job); {
		case err != nil:
			done(nil, err)
		case j == nil:
			done(nil, fmt.Errorf("the spawned job %d: %w", m.Job, pmi.ErrNotFound))
		default:
			done(&j.Job, nil)
		}
	})
	r.node.Send(m)
}
