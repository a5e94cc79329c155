/*
 * Prints how many ranks share each part of the host with this one. For Open MPI.
 * With the argument "spawn", it first spawns one more rank and counts that too.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int sharing(MPI_Comm all, int type)
{
	MPI_Comm part;
	int size = 0;

	MPI_Comm_split_type(all, type, 0, MPI_INFO_NULL, &part);
	if (part != MPI_COMM_NULL) {
		MPI_Comm_size(part, &size);
		MPI_Comm_free(&part);
	}
	return size;
}

int main(int argc, char **argv)
{
	MPI_Comm all = MPI_COMM_WORLD, other;
	int rank, socket, numa, l3, core;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&other);
	if (argc > 1 && strcmp(argv[1], "spawn") == 0) {
		MPI_Info info;

		MPI_Info_create(&info);
		MPI_Info_set(info, "bind_to", "core");
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, info, 0, all, &other, MPI_ERRCODES_IGNORE);
		MPI_Info_free(&info);
	}
	if (other != MPI_COMM_NULL)
		MPI_Intercomm_merge(other, argc == 1, &all);

	MPI_Comm_rank(all, &rank);
	socket = sharing(all, OMPI_COMM_TYPE_SOCKET);
	numa = sharing(all, OMPI_COMM_TYPE_NUMA);
	l3 = sharing(all, OMPI_COMM_TYPE_L3CACHE);
	core = sharing(all, OMPI_COMM_TYPE_CORE);
	printf("rank %d: socket %d, NUMA node %d, L3 %d, core %d\n", rank, socket, numa, l3, core);

	if (other != MPI_COMM_NULL) {
		MPI_Comm_free(&all);
		MPI_Comm_disconnect(&other);
	}
	return MPI_Finalize();
}
