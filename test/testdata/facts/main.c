/*
 * Writes all that a rank can learn to the file facts.RANK, for comparison
 * between launchers. The argument is the program's number within the job.
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "facts.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static FILE *facts;

void fact(const char *scope, const char *key, const char *format, ...)
{
	va_list args;
	char *value;

	va_start(args, format);
	if (vasprintf(&value, format, args) < 0)
		abort();
	va_end(args);
	for (char *p = value; (p = strchr(p, '\n'));)
		*p = ' ';
	fprintf(facts, "%s:%s=%s\n", scope, key, value);
	free(value);
}

const char *without_path(const char *text)
{
	struct stat file;

	if (strncmp(text, "/tmp", 4) && strncmp(text, "/dev/shm", 8))
		return text;
	if (stat(text, &file))
		return "(a path to nothing)";
	return S_ISDIR(file.st_mode) ? "(a folder)" : "(a file)";
}

static void variables(void)
{
	for (char **variable = environ; *variable; variable++) {
		char *value = strdup(*variable), *name = strsep(&value, "=");

		fact("env", name, "%s", without_path(value ? value : ""));
		free(name);
	}
}

static void affinity(const char *when)
{
	char list[8 * CPU_SETSIZE] = "", *end = list;
	cpu_set_t cpus;

	sched_getaffinity(0, sizeof cpus, &cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			end += sprintf(end, "%s%d", end == list ? "" : ",", cpu);
	fact("cpus", when, "%s", list);
}

static void info(const char *scope, MPI_Info info)
{
	char key[MPI_MAX_INFO_KEY + 1], value[MPI_MAX_INFO_VAL + 1];
	int keys, found;

	MPI_Info_get_nkeys(info, &keys);
	for (int i = 0; i < keys; i++) {
		MPI_Info_get_nthkey(info, i, key);
		MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
		fact(scope, key, "%s", without_path(value));
	}
}

static void attribute(const char *name, int key)
{
	int *value, found;

	MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
	if (found)
		fact("mpi", name, "%d", *value);
}

/* Records a group's members, as ranks of the world. */
static void members(const char *scope, const char *key, MPI_Group group, MPI_Group world)
{
	char list[256] = "", *end = list;
	int size, rank;

	MPI_Group_size(group, &size);
	for (int i = 0; i < size; i++) {
		MPI_Group_translate_ranks(group, 1, &i, world, &rank);
		end += sprintf(end, "%s%d", i ? "," : "", rank);
	}
	fact(scope, key, "%s", list);
}

/* Records the result of a call that makes a communicator, and frees that. */
static void communicator(const char *scope, const char *key, int error, MPI_Comm comm)
{
	MPI_Group group, world;

	if (error != MPI_SUCCESS || comm == MPI_COMM_NULL) {
		fact(scope, key, "%s", error == MPI_SUCCESS ? "MPI_COMM_NULL" : "an error");
		return;
	}
	MPI_Comm_group(comm, &group);
	MPI_Comm_group(MPI_COMM_WORLD, &world);
	members(scope, key, group, world);
	MPI_Group_free(&group);
	MPI_Group_free(&world);
	MPI_Comm_free(&comm);
}

static void split(const char *name, int type, const char *key, const char *value)
{
	char label[128];
	MPI_Comm comm;
	MPI_Info hints;

	MPI_Info_create(&hints);
	if (key)
		MPI_Info_set(hints, key, value);
	snprintf(label, sizeof label, "%s%s%s", name, key ? "." : "", key ? value : "");
	int error = MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, hints, &comm);
	communicator("split", label, error, comm);
	MPI_Info_free(&hints);
}

#define SPLIT(type) split(#type, type, NULL, NULL)

static void splits(void)
{
	SPLIT(MPI_COMM_TYPE_SHARED);
#ifdef OPEN_MPI
	SPLIT(OMPI_COMM_TYPE_HWTHREAD);
	SPLIT(OMPI_COMM_TYPE_CORE);
	SPLIT(OMPI_COMM_TYPE_L1CACHE);
	SPLIT(OMPI_COMM_TYPE_L2CACHE);
	SPLIT(OMPI_COMM_TYPE_L3CACHE);
	SPLIT(OMPI_COMM_TYPE_SOCKET);
	SPLIT(OMPI_COMM_TYPE_NUMA);
	SPLIT(OMPI_COMM_TYPE_BOARD);
	SPLIT(OMPI_COMM_TYPE_HOST);
	SPLIT(OMPI_COMM_TYPE_CU);
	SPLIT(OMPI_COMM_TYPE_CLUSTER);
#endif
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
	static const char *resources[] = {
		"mpi_shared_memory", "numanode", "socket", "l3cache", "l2cache", "l1cache", "core", "hwthread",
#ifdef OPEN_MPI
		"cluster", "cu", "host", "board",
#else
		"machine", "package",
#endif
	};

	SPLIT(MPI_COMM_TYPE_HW_UNGUIDED);
	for (size_t i = 0; i < COUNT(resources); i++) {
		split("MPI_COMM_TYPE_HW_GUIDED", MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", resources[i]);
#ifdef MPICH
		split("MPI_COMM_TYPE_SHARED", MPI_COMM_TYPE_SHARED, "shmem_topo", resources[i]);
#endif
	}
#endif
#ifdef MPI_COMM_TYPE_RESOURCE_GUIDED
	MPI_Info hardware;

	split("MPI_COMM_TYPE_RESOURCE_GUIDED", MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_hw_resource_type", "core");
	MPI_Get_hw_resource_info(&hardware);
	info("hardware", hardware);
	MPI_Info_free(&hardware);
#endif
}

static void process_sets(void)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
	MPI_Session session;
	MPI_Group group, world;
	MPI_Info hints;
	int sets;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
	MPI_Session_get_info(session, &hints);
	info("mpi-session", hints);
	MPI_Info_free(&hints);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
	MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
	for (int i = 0; i < sets; i++) {
		char name[MPI_MAX_PSET_NAME_LEN];
		int length = sizeof name;

		MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &length, name);
		if (MPI_Group_from_session_pset(session, name, &group) != MPI_SUCCESS) {
			fact("pset", name, "an error");
			continue;
		}
		members("pset", name, group, world);
		MPI_Group_free(&group);
	}
	MPI_Group_free(&world);
	MPI_Session_finalize(&session);
#endif
}

/*
 * Each rank talks to the one half the world away, which invites reordering.
 * Across hosts MPICH hangs here and Debian's Open MPI 4 aborts, under their own
 * launchers too.
 */
static void graph(const struct layout *job)
{
	int partner = (job->rank + job->size / 2) % job->size, degree = 1, weight = 100;
	MPI_Comm comm;

#if OMPI_MAJOR_VERSION < 5
	if (strcmp(job->ranks[0].host, job->ranks[job->size - 1].host))
		return;
#endif
	int error = MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &job->rank, &degree, &partner, &weight, MPI_INFO_NULL, 1, &comm);
	communicator("mpi", "MPI_Dist_graph_create", error, comm);
}

int main(int argc, char **argv)
{
	struct layout job = {0};
	char name[MPI_MAX_PROCESSOR_NAME], *text;
	size_t size;
	int length;

	/* The file's name is not known until MPI has started. */
	facts = open_memstream(&text, &size);
	variables();
	affinity("at-start");
	MPI_Init(&argc, &argv);
	affinity("after-MPI_Init");

	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.size);
	if (argc != 2 || job.size > (int)COUNT(job.ranks))
		MPI_Abort(MPI_COMM_WORLD, 2);
	gethostname(job.ranks[job.rank].host, sizeof job.ranks[0].host);
	job.ranks[job.rank].program = atoi(argv[1]);
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, job.ranks, sizeof job.ranks[0], MPI_BYTE, MPI_COMM_WORLD);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

	ask_server(&job);
	MPI_Get_processor_name(name, &length);
	fact("mpi", "MPI_Get_processor_name", "%s", name);
	attribute("MPI_UNIVERSE_SIZE", MPI_UNIVERSE_SIZE);
	attribute("MPI_APPNUM", MPI_APPNUM);
	info("MPI_INFO_ENV", MPI_INFO_ENV);
	splits();
	graph(&job);
	process_sets();

	fclose(facts);
	sprintf(name, "facts.%d", job.rank);
	FILE *file = fopen(name, "w");
	if (!file || fputs(text, file) < 0 || fclose(file))
		MPI_Abort(MPI_COMM_WORLD, 1);
	return MPI_Finalize();
}
