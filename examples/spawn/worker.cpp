// The worker of parent.c. It catches nothing and knows nothing of golaunch,
// which finds the exception in what the C++ runtime prints.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <stdexcept>
#include <string>

static int run_engine(const std::string &plan)
{
	if (plan != "cpu.plan")
		throw std::runtime_error(plan + " is for another device");
	return 42;
}

int main(int argc, char **argv)
{
	// Until MPI_Init, a failure is one that MPI_Comm_spawn can return.
	int answer = run_engine(argc > 1 ? argv[1] : "cpu.plan");

	MPI_Comm parent;
	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&parent);
	MPI_Send(&answer, 1, MPI_INT, 0, 0, parent);
	MPI_Comm_disconnect(&parent);
	return MPI_Finalize();
}
