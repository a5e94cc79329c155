package rankd

import (
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/exception"
	"github.com/golaunch/golaunch/internal/exchange"
	"github.com/golaunch/golaunch/internal/proto"
	"github.com/golaunch/golaunch/internal/rankenv"
	"github.com/golaunch/golaunch/internal/tail"
)

// A backend serves a rank's PMI requests: from the exchange, but for those
// that concern the process.
type backend struct {
	*exchange.Rank
	r *rank
}

func (b backend) Init() {
	if j := b.r.job; !j.usesPMI {
		j.usesPMI = true
		j.attempt.scratch.register(j.Job, j.expectedFiles()...)
	}
	b.Rank.Init()
}

// A pmiBackend serves PMI_FD, which the MPICH family uses.
type pmiBackend struct{ backend }

func (b pmiBackend) Init() {
	b.r.inPMI = true
	b.backend.Init()
}

func (b pmiBackend) Finalize() {
	b.r.inPMI = false
	b.backend.Finalize()
}

func (b backend) Abort(code int, message string) {
	r := b.r
	if r.aborted {
		return
	}
	r.aborted = true
	m := &proto.RankFault{Proc: b.Proc, Kind: proto.FaultAbort, Code: code, Text: tail.Clean(message[:min(len(message), sentStderr)])}
	stopRequested := r.job.stopRequested()
	r.job.attempt.inOrder(func() {
		e := r.evidence(0, 0, stopRequested)
		e.Consequence = e.Consequence || e.Exception == proto.Exception{} && exception.IsConsequence(exception.Exception{}, m.Text)
		m.Evidence = e
		switch {
		case code != 0 || r.Job != 0:
		case r.usesOpenSHMEM.Load():
			m.Kind = proto.FaultGlobalExit
		case exception.IsFortranStop(e.Exception, e.Stderr):
			m.Kind = proto.FaultStop
		}
	}, func() { r.send(m) })
}

// Log also counts as stderr, since Open MPI 5 reports its fatal errors this way.
func (b backend) Log(topic, text string) {
	b.r.stderr.addToTail(text)
	b.r.send(&proto.Notice{Proc: b.Proc, Topic: topic, Text: text})
}

func (b backend) RemoveLater(path string) { b.r.job.attempt.scratch.register(b.Proc.Job, path) }

// Get gives MPICH the kinds of memory that were asked for. Open MPI takes them from a variable.
func (b backend) Get(key string) (string, bool) {
	if key != "PMI_mpi_memory_alloc_kinds" {
		return b.Rank.Get(key)
	}
	kinds, _ := rankenv.Lookup(slices.Concat(b.r.job.env, b.r.app().Env), "OMPI_MCA_mpi_memory_alloc_kinds")
	kinds = strings.Join(strings.Fields(kinds), "") // clients cannot parse a space within a value
	return kinds, kinds != ""
}

// Put notes the shared memory of MPICH 4, MVAPICH and Intel MPI, whose random
// name the first rank of a host tells the others. They remove it only once all
// have mapped it, which a job that fails early never gets to.
func (b backend) Put(key, value string) error {
	if strings.HasPrefix(key, "-bcast-") && len(value) < 128 {
		name, _ := hex.DecodeString(value)
		path := filepath.Clean(strings.TrimSuffix(string(name), "\x00"))
		if strings.HasPrefix(path, "/dev/shm/mpich_shar_tmp") || strings.HasPrefix(path, "/dev/shm/Intel_MPI_") {
			b.RemoveLater(path)
		}
	}
	return b.Rank.Put(key, value)
}

// expectedFiles returns the shared memory of MPICH 5, which removes it only if
// the job gets far enough. Its name is a hash of the job's.
func (j *job) expectedFiles() (paths []string) {
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, j.ranks[0].self.Job.Name)
	for _, kind := range []string{"shm", "vci"} {
		paths = append(paths, fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, hash.Sum32(), j.hostIndex))
	}
	return paths
}
