/*
 * parent WORKER ARG... spawns the worker once for each argument, and meets it.
 * After a spawn that fails it prints what golaunch says of that.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void print_errors(void)
{
	FILE *errors = fopen(getenv("GOLAUNCH_SPAWN_ERRORS"), "r");

	if (!errors) {
		perror("GOLAUNCH_SPAWN_ERRORS");
		exit(1);
	}
	for (int c; (c = getc(errors)) != EOF;)
		putchar(c);
	fclose(errors);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	for (int i = 2; i < argc; i++) {
		char *args[] = {argv[i], NULL};
		MPI_Comm worker;

		if (MPI_Comm_spawn(argv[1], args, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &worker, MPI_ERRCODES_IGNORE)) {
			print_errors();
			continue;
		}
		MPI_Barrier(worker);
		MPI_Comm_disconnect(&worker);
		puts("met a worker");
	}
	return MPI_Finalize();
}
