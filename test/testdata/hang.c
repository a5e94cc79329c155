/*
 * Rank 11 hangs the job: with "asleep" it never gets to MPI_Init, and with
 * "stopped" it is stopped by SIGSTOP between two barriers.
 */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int odd = strcmp(getenv("GOLAUNCH_RANK"), "11") == 0;

	if (odd && strcmp(argv[1], "asleep") == 0)
		pause();
	MPI_Init(&argc, &argv);
	MPI_Barrier(MPI_COMM_WORLD);
	if (odd)
		raise(SIGSTOP);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	return 0;
}
