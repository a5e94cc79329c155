// Throws "before" or "after" MPI_Init, or with any other argument meets its parent.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <stdexcept>
#include <string>

int main(int argc, char **argv)
{
	std::string when = argv[1];
	MPI_Comm parent;

	if (when == "before")
		throw std::runtime_error("no engine before MPI_Init");
	MPI_Init(&argc, &argv);
	if (when == "after")
		throw std::runtime_error("no engine after MPI_Init");
	MPI_Comm_get_parent(&parent);
	MPI_Barrier(parent);
	MPI_Comm_disconnect(&parent);
	return MPI_Finalize();
}
