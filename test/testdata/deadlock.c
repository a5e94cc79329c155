/*
 * Two ranks each wait for the other to send first. Rank 0 gives in when a file
 * called "go" appears, so that a test can show the job to be still whole.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int exchange(int rank)
{
	int got = -1;

	if (rank == 1)
		MPI_Recv(&got, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		while (access("go", F_OK) != 0)
			usleep(20000);
	MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
	if (rank == 0)
		MPI_Recv(&got, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return got;
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	printf("rank %d waits\n", rank);
	fflush(stdout);
	printf("rank %d got %d\n", rank, exchange(rank));
	MPI_Finalize();
	return 0;
}
