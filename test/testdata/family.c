/*
 * Three generations, in which each process describes itself under the name in
 * its argument. "parent" spawns two programs at once, and these together spawn
 * "grandchild". "alone" spawns nothing.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char home[4096];

static int attribute(int key)
{
	int *value, found;

	MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
	return found ? *value : -1;
}

static void describe(const char *name)
{
	char host[256];
	int rank, size;

	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	gethostname(host, sizeof host);
	printf("%s %d of %d: app %d on %s in %s, universe %d\n", name, rank, size,
	       attribute(MPI_APPNUM), host, home, attribute(MPI_UNIVERSE_SIZE));
}

/* Counts the processes on both sides. The older side passes what to call them. */
static void count(MPI_Comm other, const char *what)
{
	int rank, one = 1, sum;
	MPI_Comm all;

	MPI_Intercomm_merge(other, what == NULL, &all);
	MPI_Comm_rank(all, &rank);
	MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all);
	if (rank == 0)
		printf("%d %s\n", sum, what);
	MPI_Comm_free(&all);
}

static MPI_Comm spawn_children(char *self)
{
	char *first[] = {"first child", NULL}, *second[] = {"second=child", NULL};
	char *programs[] = {self, self}, **arguments[] = {first, second};
	char dir[sizeof home + 4];
	int counts[] = {1, 1};
	MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
	MPI_Comm children;

	snprintf(dir, sizeof dir, "%s/sub", home);
	MPI_Info_create(&infos[1]);
	MPI_Info_set(infos[1], "wdir", dir);
	MPI_Info_set(infos[1], "host", "node1");
	MPI_Comm_spawn_multiple(2, programs, arguments, counts, infos, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
	MPI_Info_free(&infos[1]);
	return children;
}

int main(int argc, char **argv)
{
	char *grandchild[] = {"grandchild", NULL};
	MPI_Comm older, younger = MPI_COMM_NULL;

	MPI_Init(&argc, &argv);
	if (getcwd(home, sizeof home) == NULL)
		return 1;
	describe(argv[1]);

	MPI_Comm_get_parent(&older);
	if (older != MPI_COMM_NULL)
		count(older, NULL);
	if (strcmp(argv[1], "parent") == 0) {
		younger = spawn_children(argv[0]);
		count(younger, "parents and children");
	} else if (older != MPI_COMM_NULL && strcmp(argv[1], "grandchild") != 0) {
		MPI_Comm_spawn(argv[0], grandchild, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &younger, MPI_ERRCODES_IGNORE);
		count(younger, "children and grandchildren");
	}

	if (younger != MPI_COMM_NULL)
		MPI_Comm_disconnect(&younger);
	if (older != MPI_COMM_NULL)
		MPI_Comm_disconnect(&older);
	return MPI_Finalize();
}
