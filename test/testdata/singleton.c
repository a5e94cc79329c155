/*
 * Spawns two copies of itself, which greet it. With "abort", it then aborts while they wait for it.
 * With "leak", it has a pipe open meanwhile, and exits leaving a child that waits for the file "end".
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
	int rank, sum, found, *universe, aborts = argc > 1;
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
		FILE *leak = aborts && strcmp(argv[1], "leak") == 0 ? popen("cat", "w") : NULL;
		MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
		MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
		MPI_Reduce(NULL, &sum, 1, MPI_INT, MPI_SUM, MPI_ROOT, other);
		printf("sum %d, universe %d\n", sum, found ? *universe : -1);
		fflush(stdout);
		if (leak && pclose(leak) == 0 && system("until [ -e end ]; do sleep 0.1; done &") == 0)
			_Exit(9);
		if (aborts)
			MPI_Abort(MPI_COMM_WORLD, 42);
	}
	MPI_Comm_disconnect(&other);
	return MPI_Finalize();
}
