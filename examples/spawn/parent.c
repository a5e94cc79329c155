/*
 * Spawns a worker for each plan in turn, until one starts, and learns why the
 * others did not. MPI itself says only that a spawn has failed.
 *
 *	mpicc -o parent parent.c && mpicxx -o worker worker.cpp
 *	golaunch --keep-going -np 1 ./parent gpu.plan cpu.plan
 *
 * Without --keep-going, the first worker's failure would end the parent too.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* golaunch adds a line of JSON to a file for each worker that fails. */
static void explain(const char *plan)
{
	const char *path = getenv("GOLAUNCH_SPAWN_ERRORS");
	FILE *errors = path ? fopen(path, "r") : NULL;
	char *line = NULL;
	size_t room = 0;

	if (!errors) {
		printf("%s failed, and the launcher does not say why\n", plan);
		return;
	}
	static long seen;
	fseek(errors, seen, SEEK_SET);
	while (getline(&line, &room, errors) > 0)
		printf("%s failed: %s", plan, line);
	seen = ftell(errors);
	free(line);
	fclose(errors);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	for (int i = 1; i < argc; i++) {
		char *args[] = {argv[i], NULL};
		MPI_Comm worker;
		int answer;

		if (MPI_Comm_spawn("./worker", args, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &worker, MPI_ERRCODES_IGNORE)) {
			explain(argv[i]);
			continue;
		}
		MPI_Recv(&answer, 1, MPI_INT, 0, 0, worker, MPI_STATUS_IGNORE);
		MPI_Comm_disconnect(&worker);
		printf("%s gave %d\n", argv[i], answer);
		break;
	}
	return MPI_Finalize();
}
