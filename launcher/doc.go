// Package launcher runs a program as many ranks, on this host and over SSH.
//
// A [Job] is used like an [os/exec.Cmd]:
//
//	func main() {
//		launcher.Init()
//		hosts, err := launcher.ParseHosts("node1:2,node2:2")
//		...
//		job := launcher.Command(ctx, "./worker", "--epochs", "3")
//		job.Hosts, job.Ranks = hosts, 4
//		job.Stdout, job.Stderr = os.Stdout, os.Stderr
//		err = job.Run()
//	}
//
// # Head, daemons and ranks
//
// The calling program is the head. It starts a daemon on each host, its own
// too, and the daemons start the ranks. A rank is any program: it finds its
// place in variables such as GOLAUNCH_RANK, through an MPI library, or through
// [github.com/golaunch/golaunch/pmi/worker]. Its files must already be on its
// host, which must run Linux.
//
// Nothing else needs to be installed. The daemon is a copy of the calling
// program, sent over the login and kept in a cache, which is why main must call
// [Init] first. Build it with CGO_ENABLED=0, so that it runs anywhere. A program
// that is large or dynamically linked can instead name a golaunch binary in
// [Job.Daemons], and not call Init.
//
// # The life of a job
//
// Every daemon checks its host, and only when all are ready do they start the
// ranks. [Job.Notify] and [Job.Status] follow the progress. The first failure
// ends the job and becomes its error, never what the teardown then provokes.
// A [*RankError] blames the program, and holds its exception if it had one.
// A [*HostError] blames a host, so the job may do better on others.
// [Job.Report] has the fate of every rank.
//
// # The calling process
//
// The package handles no signals, writes nothing to stderr, and waits for no
// children but its own. Any number of jobs may run at once. To stop one on
// Ctrl-C, give it a context from [os/signal.NotifyContext]. If the head dies,
// the daemons end the ranks.
package launcher
