// Makes a ring that the library may reorder, and counts its ranks.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
	int rank, size, one = 1, count;
	MPI_Comm ring;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int next = (rank + 1) % size;
	MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 1, &ring);
	MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, ring);
	printf("a ring of %d\n", count);
	return MPI_Finalize();
}
