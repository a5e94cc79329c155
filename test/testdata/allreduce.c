/* Sums 1 to N over the ranks, and counts the ranks that share this host. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, size, term, sum, neighbours;
	MPI_Comm host;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);

	term = rank + 1;
	MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &neighbours);
	MPI_Comm_free(&host);

	printf("rank %d of %d: sum %d, %d on this host\n", rank, size, sum, neighbours);
	return MPI_Finalize();
}
