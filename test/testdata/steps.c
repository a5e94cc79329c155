/* Takes steps of an allreduce each, and prints a result that depends on all.
 *
 *	steps COUNT [STEP FILE]
 *
 * It saves a checkpoint after each step, and resumes from one. In its first
 * attempt it marks time before STEP, still communicating, until FILE exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void mark_time(int rank, const char *file)
{
	int mine, all = 0;

	printf("rank %d waits\n", rank);
	fflush(stdout);
	while (!all) {
		usleep(50000);
		mine = access(file, F_OK) == 0;
		MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	int rank, step = 0, first, restart = atoi(getenv("GOLAUNCH_RESTART"));
	unsigned long state = 1, term;
	FILE *f;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if ((f = fopen("checkpoint", "r"))) {
		if (fscanf(f, "%d %lu", &step, &state) != 2)
			MPI_Abort(MPI_COMM_WORLD, 2);
		fclose(f);
	}
	for (first = step; step < atoi(argv[1]); step++) {
		if (argc > 3 && step == atoi(argv[2]) && restart == 0)
			mark_time(rank, argv[3]);
		term = state * (2 * rank + 3) + step;
		MPI_Allreduce(&term, &state, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
		if (rank == 0) {
			f = fopen("checkpoint.new", "w");
			fprintf(f, "%d %lu\n", step + 1, state);
			fclose(f);
			rename("checkpoint.new", "checkpoint");
		}
	}
	if (rank == 0)
		printf("began at step %d\nresult %lu\n", first, state);
	return MPI_Finalize();
}
