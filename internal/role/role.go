// Package role names the arguments that turn a program that contains the
// launcher into one of the processes that it runs on each host.
package role

// A login starts the keeper, and the keeper starts the daemon.
// A later login finds that daemon again through a process in the role Attach.
const (
	Keeper = "--golaunch-keeper"
	Daemon = "--golaunch-daemon"
	Attach = "--golaunch-attach"

	// Local follows Keeper or Daemon on the head's own host. It says that the
	// next free descriptor is a pipe for floods of stdout.
	Local = "--local"

	// Unkept is like Local, for a Daemon that has no keeper but the head itself.
	// If such a daemon fails, the head gives its notes to a Remover.
	Unkept  = "--unkept"
	Remover = "--golaunch-remover"

	// Task is the one process on each node of a Slurm step, and does the work of
	// logins there. The head's address, port and public key follow it.
	Task = "--golaunch-task"

	// Step follows Keeper or Daemon under a Task. It says that the next free
	// descriptor is a pipe that tells of the task's signals.
	Step = "--step"

	// Lent and LentInStep follow Keeper or Daemon under the daemon of a pool that is
	// kept open. Standard input is then a socket, on which each job's link arrives.
	Lent       = "--lent"
	LentInStep = "--lent-in-step"
)
