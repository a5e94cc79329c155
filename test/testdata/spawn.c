/*
 * Spawns the command in its arguments, $CHILDREN times or once. If that fails,
 * it says so and exits 0, once any file $AWAIT exists. Otherwise it reports signals, and so does a child that
 * is this program. Such a child exits 7 once the file "fail" exists.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void say(const char *line)
{
	if (write(1, line, strlen(line)) < 0)
		_exit(1);
}

static void caught(int number)
{
	say(number == SIGTERM ? "got SIGTERM\n" : "got SIGUSR2\n");
	if (number == SIGTERM)
		_exit(0);
}

int main(int argc, char **argv)
{
	int children = getenv("CHILDREN") ? atoi(getenv("CHILDREN")) : 1, spawned;
	MPI_Comm other;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&other);
	spawned = other != MPI_COMM_NULL;
	if (spawned) {
		fputs("the child's stderr\n", stderr);
	} else {
		MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
		if (MPI_Comm_spawn(argv[1], argv + 2, children, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE)) {
			say("spawn failed\n");
			while (getenv("AWAIT") && access(getenv("AWAIT"), F_OK) != 0)
				usleep(10000);
			return MPI_Finalize();
		}
	}
	MPI_Barrier(other);

	signal(SIGUSR2, caught);
	signal(SIGTERM, caught);
	say("ready\n");
	while (!spawned || access("fail", F_OK) != 0)
		usleep(10000);
	return 7;
}
