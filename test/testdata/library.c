/*
 * The last rank fails on a copy of the world, as a library would: "abort" calls
 * MPI_Abort, and "error" sends to nobody. "world" does that on the world itself.
 */
#include <mpi.h>
#include <string.h>

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Comm own;

	MPI_Init(&argc, &argv);
	MPI_Comm_dup(MPI_COMM_WORLD, &own);
	MPI_Comm_rank(own, &rank);
	MPI_Comm_size(own, &size);
	MPI_Barrier(own);
	if (rank == size - 1 && strcmp(argv[1], "abort") == 0)
		MPI_Abort(own, 42);
	if (rank == size - 1)
		MPI_Send(&rank, 1, MPI_INT, size, 0, strcmp(argv[1], "world") == 0 ? MPI_COMM_WORLD : own);
	MPI_Barrier(own);
	return MPI_Finalize();
}
