package proto

// The services of a pool's daemon, each reached by a stream of its own.
const (
	// DaemonService lends a daemon, whose link the stream then is. The stream ends
	// when nothing of the job is left on the host.
	DaemonService = "daemon"

	// LimitsService is like DaemonService, after a line with limits for the daemon.
	LimitsService = "daemon with limits"

	// TopologyService answers a [TopologyRequest] with the host's topology, both in JSON.
	TopologyService = "topology"
)

// TransferService is any daemon's. It ships a run's files and collects its results, as package ship says.
const TransferService = "transfer"

// These are any daemon's too, and speak as package remoteio says.
const (
	// CommandService runs a command beside a rank.
	CommandService = "command"

	// TerminalService carries the terminal of the interactive rank, which waits for it.
	TerminalService = "terminal"
)

// DaemonEnded starts the reason for which a stream of DaemonService fails, if
// the lent daemon has ended and the host is clean. Its last output follows.
const DaemonEnded = "the lent daemon has ended: "

// A TopologyRequest asks what a job's ranks could use. Its variables are those
// of the job that mask GPUs, as in a [Survey].
type TopologyRequest struct {
	GPUs        bool
	LoginEnv    bool // as in [Setup]
	Env, AppEnv []string

	// CPUs, if set, replace those that the daemon may use. On the head's own
	// host, a job's ranks inherit the CPUs of its head and not of its pool.
	CPUs []int
}
