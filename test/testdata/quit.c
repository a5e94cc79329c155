/* Rank 1 leaves the job: "abort" calls MPI_Abort, and "desert" exits 0. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);

	/* The others stay out of MPI, so only the launcher can end them. */
	while (rank != 1)
		pause();
	if (argc > 1 && strcmp(argv[1], "abort") == 0)
		MPI_Abort(MPI_COMM_WORLD, 42);
	return 0;
}
