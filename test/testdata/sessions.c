/* Without MPI_Init, sums 1 to N over all ranks, and over the odd or the even ones. */
#include <mpi.h>
#include <stdio.h>

static int sum(MPI_Group group, const char *tag, int term)
{
	MPI_Comm comm;
	int total;

	MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	MPI_Allreduce(&term, &total, 1, MPI_INT, MPI_SUM, comm);
	MPI_Comm_free(&comm);
	return total;
}

int main(void)
{
	MPI_Session session;
	MPI_Group world, half;
	int rank, size, all;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
	MPI_Group_rank(world, &rank);
	MPI_Group_size(world, &size);
	MPI_Group_range_incl(world, 1, (int[][3]){{rank % 2, size - 1, 2}}, &half);

	all = sum(world, "all", rank + 1);
	printf("rank %d: all %d, half %d\n", rank, all, sum(half, rank % 2 ? "odd" : "even", rank + 1));

	MPI_Group_free(&half);
	MPI_Group_free(&world);
	return MPI_Session_finalize(&session);
}
