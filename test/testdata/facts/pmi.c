/* Asks on PMI_FD, which MPI_Init has left open and idle, for all that Hydra defines. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "facts.h"

static char reply[32768];

static void ask(const char *request)
{
	int fd = atoi(getenv("PMI_FD"));
	size_t n = 0;

	dprintf(fd, "%s\n", request);
	while (n < sizeof reply - 1 && read(fd, &reply[n], 1) == 1 && reply[n] != '\n')
		n++;
	reply[n] = '\0';
}

/* Returns a field of the last reply, or NULL. */
static char *field(const char *name)
{
	char label[64], *start;

	sprintf(label, " %s=", name);
	if (!(start = strstr(reply, label)))
		return NULL;
	start += strlen(label);
	return strndup(start, strcspn(start, " "));
}

static void record(const char *key, const char *name)
{
	char *status = field("rc"), *value = field(name);

	if (value && (!status || !strcmp(status, "0")))
		fact("pmi", key, "%s", without_path(value));
}

void ask_server(const struct layout *job)
{
	static const char *keys[] = {
		"PMI_process_mapping", "PMI_hwloc_xmlfile", "PMI_dead_processes", "PMI_mpi_memory_alloc_kinds", "universeSize", NULL,
	};
	char request[512], *space;

	ask("cmd=get_maxes");
	record("kvsname_max", "kvsname_max");
	record("keylen_max", "keylen_max");
	record("vallen_max", "vallen_max");
	ask("cmd=get_appnum");
	record("get_appnum", "appnum");
	ask("cmd=get_universe_size");
	record("get_universe_size", "size");
	ask("cmd=get_my_kvsname");
	space = field("kvsname");
	for (const char **key = keys; *key; key++) {
		snprintf(request, sizeof request, "cmd=get kvsname=%s key=%s", space, *key);
		ask(request);
		record(*key, "value");
	}
}
