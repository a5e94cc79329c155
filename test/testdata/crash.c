/* Ranks from 2 on read through a null pointer, or with an argument overflow their stacks. */
#include <mpi.h>
#include <stddef.h>

__attribute__((noinline)) static int edge(volatile int *halo)
{
	return *halo; /* line 7 */
}

__attribute__((noinline)) static int descend(volatile int *depth)
{
	volatile int next = *depth + 1;
	return next < 0 ? 0 : descend(&next) + next;
}

int main(int argc, char **argv)
{
	int rank;
	int *volatile nothing = NULL;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank >= 2)
		rank = argc > 1 ? descend(&rank) : edge(nothing);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	return rank < 0;
}
