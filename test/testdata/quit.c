/*
 * The last rank leaves the job: "abort" calls MPI_Abort, and "desert" exits 0.
 * With "stay" it says so, and waits to be ended like the others.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Names the file by which a rank says that it has left the barrier. */
static const char *mark(int rank)
{
	static char name[32];

	snprintf(name, sizeof name, "idle.%d", rank);
	return name;
}

int main(int argc, char **argv)
{
	int rank, size, found;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Barrier(MPI_COMM_WORLD);

	/* The others stay out of MPI, so only the launcher can end them. */
	if (rank != size - 1) {
		fclose(fopen(mark(rank), "w"));
		for (;;)
			pause();
	}
	/* Probing sends whatever of the barrier is still queued here. */
	for (int other = 0; other < rank; other++)
		while (access(mark(other), F_OK) != 0) {
			MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
			usleep(1000);
		}

	if (strcmp(argv[1], "abort") == 0) {
		puts("unflushed");
		MPI_Abort(MPI_COMM_WORLD, 42);
	}
	if (strcmp(argv[1], "stay") == 0) {
		puts("staying");
		fflush(stdout);
		for (;;)
			pause();
	}
	return 0;
}
