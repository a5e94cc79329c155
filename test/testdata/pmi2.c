/* Uses values, attributes and names through Slurm's PMI-2 client, with no MPI. */
#include <pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "not true: %s\n", #condition); \
			exit(1); \
		} \
	} while (0)
#define DO(call) MUST((call) == PMI2_SUCCESS)

int main(void)
{
	char job[256], key[64], value[PMI2_MAX_VALLEN], leader[PMI2_MAX_VALLEN], port[PMI2_MAX_VALLEN];
	int spawned, size, rank, appnum, found, length;

	DO(PMI2_Init(&spawned, &size, &rank, &appnum));
	MUST(!spawned && appnum == 0);
	DO(PMI2_Job_GetId(job, sizeof job));
	DO(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found));
	MUST(found && strncmp(value, "(vector,", 8) == 0);
	DO(PMI2_Info_GetNodeAttr("absent", value, sizeof value, &found, 0));
	MUST(!found);

	/* No fence lies between this put and the get, which has to wait for it. */
	if (atoi(getenv("MPI_LOCALRANKID")) == 0) {
		snprintf(value, sizeof value, "%d", rank);
		DO(PMI2_Info_PutNodeAttr("leader", value));
	}
	DO(PMI2_Info_GetNodeAttr("leader", leader, sizeof leader, &found, 1));
	MUST(found);

	if (rank == 0)
		DO(PMI2_Nameserv_publish("service", NULL, "port-of-0"));
	/* A semicolon is the one character that the protocol escapes. */
	snprintf(key, sizeof key, "key%d", rank);
	snprintf(value, sizeof value, "from;%d", rank);
	DO(PMI2_KVS_Put(key, value));
	DO(PMI2_KVS_Fence());

	MUST(PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", value, sizeof value, &length) != PMI2_SUCCESS);
	snprintf(key, sizeof key, "key%d", (rank + 1) % size);
	DO(PMI2_KVS_Get(NULL, PMI2_ID_NULL, key, value, sizeof value, &length));
	DO(PMI2_Nameserv_lookup("service", NULL, port, sizeof port));
	DO(PMI2_KVS_Fence());

	printf("rank %d of %d: next said %s, leader is %s, name is %s\n", rank, size, value, leader, port);
	return PMI2_Finalize();
}
