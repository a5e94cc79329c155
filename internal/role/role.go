// Package role names the arguments that turn a program that contains the
// launcher into one of the two processes that it runs on each host.
package role

// A login starts the keeper, and the keeper starts the daemon.
const (
	Keeper = "--golaunch-keeper"
	Daemon = "--golaunch-daemon"
)
