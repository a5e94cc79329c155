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
// Nothing needs to be installed on the hosts. The calling program, the head,
// copies itself to each of them and runs there as a daemon, which is why main
// must call [Init] first. Every daemon checks its host, and only when all are
// ready do they start the ranks. The first rank to fail ends the job, and
// becomes its error.
package launcher
