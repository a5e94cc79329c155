/* Spawns two copies of itself, which greet it. With "abort", it then aborts while they wait for it. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	int rank, sum, found, *universe, aborts = argc > 1 && strcmp(argv[1], "abort") == 0;
	MPI_Comm other;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_get_parent(&other);
	if (other != MPI_COMM_NULL) {
		printf("child %d\n", rank++);
		MPI_Reduce(&rank, NULL, 1, MPI_INT, MPI_SUM, 0, other);
		if (aborts) /* a disconnect need not wait for the parent */
			MPI_Recv(&sum, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
	} else {
		MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
		MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
		MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, MPI_ROOT, other);
		printf("sum %d, universe %d\n", sum, found ? *universe : -1);
		fflush(stdout);
		if (aborts)
			MPI_Abort(MPI_COMM_WORLD, 42);
	}
	MPI_Comm_disconnect(&other);
	return MPI_Finalize();
}
