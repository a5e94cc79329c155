/*
 * Spawns itself with the info keys in its arguments, as in
 *
 *	spawnkeys 2 host=node2 and 1 bind_to=core then 1
 *
 * A number begins a program with so many ranks. The word "and" separates the
 * programs of one call, and "then" the calls. Each child says where it runs, and
 * stays until the last call has returned.
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 16 };

static void describe(const char *call)
{
	char host[256], cpus[8192] = "";
	int rank, found, *universe;
	cpu_set_t set;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
	gethostname(host, sizeof host);
	sched_getaffinity(0, sizeof set, &set);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &set))
			sprintf(cpus + strlen(cpus), ",%d", cpu);
	printf("call %s rank %d: host %s universe %d cpus %s\n", call, rank, host, found ? *universe : -1, cpus + 1);
	fflush(stdout);
}

/* Makes the call that *words begins with, and moves *words to the next. */
static MPI_Comm spawn(char *self, int number, char ***words)
{
	char call[16], *programs[MOST], *args[] = {call, NULL}, **arguments[MOST], *word, *value;
	int counts[MOST], n = 0;
	MPI_Info infos[MOST];
	MPI_Comm children;

	snprintf(call, sizeof call, "%d", number);
	while ((word = **words) != NULL && (++*words, strcmp(word, "then") != 0)) {
		if ((value = strchr(word, '=')) != NULL) {
			*value = '\0';
			MPI_Info_set(infos[n - 1], word, value + 1);
		} else if (strcmp(word, "and") != 0) {
			programs[n] = self, arguments[n] = args, counts[n] = atoi(word);
			MPI_Info_create(&infos[n++]);
		}
	}
	if (MPI_Comm_spawn_multiple(n, programs, arguments, counts, infos, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE)) {
		printf("call %s failed\n", call);
		fflush(stdout);
		children = MPI_COMM_NULL;
	}
	while (n > 0)
		MPI_Info_free(&infos[--n]);
	return children;
}

/* MPI would spin, and take the CPUs from the ranks that are starting. */
static void meet(MPI_Comm other)
{
	MPI_Request request;
	int done = 0;

	MPI_Ibarrier(other, &request);
	while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
		usleep(5000);
	MPI_Comm_disconnect(&other);
}

int main(int argc, char **argv)
{
	MPI_Comm parent, children[MOST];
	int calls = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL) {
		describe(argv[1]);
		meet(parent);
		return MPI_Finalize();
	}
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	for (char **words = argv + 1; *words != NULL; calls++)
		children[calls] = spawn(argv[0], calls + 1, &words);
	for (int i = 0; i < calls; i++)
		if (children[i] != MPI_COMM_NULL)
			meet(children[i]);
	return MPI_Finalize();
}
