// Asks libpmix itself about a job.
//
//	whole far    prints what it learns of the job's hosts, and of its last rank
//	whole group  makes two groups in turn, and prints what its neighbour gave to each
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pmix_proc_t self;

static void must(pmix_status_t status, const char *what) {
	if (status != PMIX_SUCCESS) {
		fprintf(stderr, "%s: %s\n", what, PMIx_Error_string(status));
		exit(1);
	}
}

static pmix_value_t *get(pmix_rank_t rank, const char *key, pmix_info_t *qualifier) {
	pmix_proc_t proc;
	pmix_value_t *value;
	PMIX_LOAD_PROCID(&proc, self.nspace, rank);
	must(PMIx_Get(&proc, key, qualifier, qualifier != NULL, &value), key);
	return value;
}

static void far(unsigned size) {
	char *hosts;
	must(PMIx_Resolve_nodes(self.nspace, &hosts), "hosts");
	for (char *host = strtok(hosts, ","); host; host = strtok(NULL, ",")) {
		pmix_proc_t *ranks;
		size_t n;
		must(PMIx_Resolve_peers(host, self.nspace, &ranks, &n), host);
		printf("%s has ranks %u-%u\n", host, ranks[0].rank, ranks[n - 1].rank);
	}
	unsigned local = get(size - 1, PMIX_LOCAL_RANK, NULL)->data.uint16;
	printf("rank %u is number %u on %s\n", size - 1, local, get(size - 1, PMIX_HOSTNAME, NULL)->data.string);
}

static void group(unsigned size) {
	size_t contexts[2];
	for (int round = 0; round < 2; round++) {
		pmix_proc_t all;
		pmix_info_t own, options[2], *results;
		size_t mine = 10 * round + self.rank, n;
		PMIX_LOAD_PROCID(&all, self.nspace, PMIX_RANK_WILDCARD);
		PMIX_INFO_LOAD(&own, PMIX_GROUP_LOCAL_CID, &mine, PMIX_SIZE);
		pmix_data_array_t shared = {PMIX_INFO, 1, &own};
		PMIX_INFO_LOAD(&options[0], PMIX_GROUP_ASSIGN_CONTEXT_ID, NULL, PMIX_BOOL);
		PMIX_INFO_LOAD(&options[1], PMIX_GROUP_INFO, &shared, PMIX_DATA_ARRAY);
		must(PMIx_Group_construct("same", &all, 1, options, 2, &results, &n), "construct");
		while (n--)
			if (PMIX_CHECK_KEY(&results[n], PMIX_GROUP_CONTEXT_ID))
				contexts[round] = results[n].value.data.size;
		must(PMIx_Group_destruct("same", NULL, 0), "destruct");
	}
	for (int round = 0; round < 2; round++) {
		pmix_info_t context;
		PMIX_INFO_CONSTRUCT(&context);
		PMIX_INFO_LOAD(&context, PMIX_GROUP_CONTEXT_ID, &contexts[round], PMIX_SIZE);
		PMIX_INFO_SET_QUALIFIER(&context);
		printf("rank %u got %zu\n", self.rank, get((self.rank + 1) % size, PMIX_GROUP_LOCAL_CID, &context)->data.size);
	}
}

int main(int argc, char **argv) {
	must(PMIx_Init(&self, NULL, 0), "init");
	unsigned size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, NULL)->data.uint32;
	(strcmp(argv[1], "far") == 0 ? far : group)(size);
	must(PMIx_Finalize(NULL, 0), "finalize");
}
