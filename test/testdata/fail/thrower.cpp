// Rank 1 throws, after Open MPI has installed its signal handlers.
#include <mpi.h>
#include <stdexcept>

static void refine(int rank)
{
	if (rank == 1)
		throw std::runtime_error("cell 7 has no volume"); // line 8
}

int main(int argc, char **argv)
{
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	refine(rank);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
}
