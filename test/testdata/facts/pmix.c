/*
 * Asks the PMIx server for the keys that ORTE and PRRTE register, and for those
 * that Open MPI and MPICH read. Keys are spelled out and no macro that allocates
 * is used, so that one version's headers serve every libpmix.
 */
#define _GNU_SOURCE
#include <pmix.h>

#include "facts.h"

static const char *session_keys[] = {"pmix.session.id", "pmix.univ.size", "pmix.max.size", "pmix.num.nodes", "pmix.alist", NULL};

static const char *job_keys[] = {
	"pmix.jobid", "pmix.offset", "pmix.job.size", "pmix.job.napps", "pmix.univ.size", "pmix.max.size", "pmix.num.nodes",
	"pmix.nmap", "pmix.pmap", "pmix.anlmap", "pmix.nlist", "pmix.mapby", "pmix.rankby", "pmix.bindto", "pmix.fqdn",
	"pmix.session.id", "pmix.srv.nspace", "pmix.srv.rank", "pmix.rm.name", "pmix.rm.version",
	"pmix.tmpdir", "pmix.nsdir", "pmix.tdir.rmclean", "pmix.cred", "pmix.dbg.notify", "pmix.pers",
	"pmix.hwlocfile", "pmix.hwlocaddr", "pmix.hwlocsize", "pmix.hwlocxml1", "pmix.hwlocxml2", "pmix.ltopo", "pmix.toposig",
	"pmix.bfrops.mod", "pmix.lprocs", "pmix.lcpus", "pmix.pmem", "OMPI_APP_SIZES", "OMPI_FIRST_RANKS", NULL,
};

static const char *app_keys[] = {"pmix.app.size", "pmix.aldr", "pmix.app.argv", "pmix.wdir", "pmix.pset.nm", NULL};

static const char *node_keys[] = {
	"pmix.hname", "pmix.alias", "pmix.nodeid", "pmix.node.size", "pmix.local.size", "pmix.lldr", "pmix.lpeers", "pmix.ndosub", NULL,
};

static const char *process_keys[] = {
	"pmix.rank", "pmix.grank", "pmix.appnum", "pmix.apprank", "pmix.lrank", "pmix.nrank", "pmix.pkgrank", "pmix.nodeid", "pmix.hname",
	"pmix.cpuset", "pmix.locstr", "pmix.loc", "pmix.dev.dist", "pmix.fab.coord", "pmix.pdir", "pmix.reinc", "pmix.parent", "pmix.spawned",
	"pmix.ppid", NULL,
};

static pmix_proc_t me;

static void print_procs(FILE *out, const pmix_proc_t *procs, size_t n)
{
	for (size_t i = 0; i < n; i++)
		fprintf(out, "%s%s%u", i ? "," : "", strcmp(procs[i].nspace, me.nspace) ? "another job's " : "", procs[i].rank);
}

/* The type is part of the fact, since Open MPI rejects a value of another type. */
static void print_value(FILE *out, const pmix_value_t *v)
{
	fprintf(out, "%s ", PMIx_Data_type_string(v->type) + strlen("PMIX_"));
	switch (v->type) {
	case PMIX_STRING:
		fputs(strcmp(v->data.string, me.nspace) ? without_path(v->data.string) : "(the job's name)", out);
		break;
	case PMIX_BOOL:
		fputs(v->data.flag ? "true" : "false", out);
		break;
	case PMIX_UINT16:
		fprintf(out, "%u", v->data.uint16);
		break;
	case PMIX_INT:
	case PMIX_INT32:
	case PMIX_UINT32:
	case PMIX_PROC_RANK:
		fprintf(out, "%u", v->data.uint32);
		break;
	case PMIX_SIZE:
	case PMIX_UINT64:
		fprintf(out, "%zu", v->data.size);
		break;
	case PMIX_PROC:
		print_procs(out, v->data.proc, 1);
		break;
	case PMIX_DATA_ARRAY:
		if (v->data.darray->type == PMIX_PROC)
			print_procs(out, v->data.darray->array, v->data.darray->size);
		else
			fprintf(out, "%zu of %s", v->data.darray->size, PMIx_Data_type_string(v->data.darray->type));
		break;
	}
}

static void record(const char *scope, const char *key, const char *prefix, const pmix_value_t *value)
{
	char *text;
	size_t size;

	/* Open MPI takes a null string, such as an unbound rank's locality, for no value. */
	if (value->type == PMIX_STRING && !value->data.string)
		return;
	FILE *out = open_memstream(&text, &size);
	print_value(out, value);
	fclose(out);
	fact(scope, key, "%s%s", prefix, text);
	free(text);
}

/*
 * Open MPI reads most keys only from what the client already holds. So the
 * first pass does the same, and the second asks the server for the rest.
 */
struct pass {
	bool on_request;
	int next; /* counts the keys, which come in the same order in both */
	bool found[4096];
};

/* A qualifier says which node, program or session is meant. */
struct qualifier {
	const char *level, *key;
	const void *value;
	pmix_data_type_t type;
};

static void get(struct pass *pass, const char *scope, pmix_rank_t rank, const char **keys, const struct qualifier *which)
{
	pmix_info_t directives[3] = {0};
	pmix_proc_t proc = me;
	size_t n = 0;
	bool yes = true;

	proc.rank = rank;
	if (which) /* libpmix 4 heeds a session's qualifier only in first place */
		PMIx_Info_load(&directives[n++], which->level, &yes, PMIX_BOOL);
	if (which && which->key)
		PMIx_Info_load(&directives[n++], which->key, which->value, which->type);
	PMIx_Info_load(&directives[n++], pass->on_request ? PMIX_IMMEDIATE : PMIX_OPTIONAL, &yes, PMIX_BOOL);
	for (; *keys; keys++) {
		bool *found = &pass->found[pass->next++];
		pmix_value_t *value = NULL;

		if (!*found && PMIx_Get(&proc, *keys, directives, n, &value) == PMIX_SUCCESS && value) {
			*found = true;
			record(scope, *keys, pass->on_request ? "on request: " : "", value);
		}
	}
}

static bool same_host(const struct layout *job, int a, int b) { return !strcmp(job->ranks[a].host, job->ranks[b].host); }

/* A host's ranks are consecutive in the jobs that are compared, and so are a program's. */
static bool leads_host(const struct layout *job, int rank) { return rank == 0 || !same_host(job, rank, rank - 1); }
static bool leads_program(const struct layout *job, int rank) { return rank == 0 || job->ranks[rank].program != job->ranks[rank - 1].program; }

static void get_all(struct pass *pass, const struct layout *job)
{
	const pmix_rank_t all = PMIX_RANK_WILDCARD;
	char scope[64];

	get(pass, "job", all, job_keys, NULL);
	get(pass, "job", all, app_keys, NULL);
	get(pass, "job", all, node_keys, NULL);
	get(pass, "self", me.rank, process_keys, NULL);
	get(pass, "self", me.rank, app_keys, NULL);
	get(pass, "session", all, session_keys, &(struct qualifier){PMIX_SESSION_INFO});
	for (int rank = 0; rank < job->size; rank++) {
		bool local = same_host(job, rank, job->rank);
		uint32_t program = job->ranks[rank].program;

		if (rank != job->rank) {
			sprintf(scope, "%s[%d]", local ? "local" : "remote", rank);
			get(pass, scope, rank, process_keys, NULL);
		}
		if (leads_host(job, rank)) {
			get(pass, local ? "node" : "remote-node", all, node_keys,
			    &(struct qualifier){PMIX_NODE_INFO, PMIX_HOSTNAME, job->ranks[rank].host, PMIX_STRING});
		}
		if (leads_program(job, rank)) {
			sprintf(scope, "app[%u]", program);
			get(pass, scope, all, app_keys, &(struct qualifier){PMIX_APP_INFO, PMIX_APPNUM, &program, PMIX_UINT32});
		}
	}
}

static void resolve(const struct layout *job)
{
	char *nodes = NULL;

	if (PMIx_Resolve_nodes(me.nspace, &nodes) == PMIX_SUCCESS && nodes)
		fact("job", "PMIx_Resolve_nodes", "%s", nodes);
	for (int rank = 0; rank < job->size; rank++) {
		pmix_data_array_t peers = {.type = PMIX_PROC};

		if (leads_host(job, rank) &&
		    PMIx_Resolve_peers(job->ranks[rank].host, me.nspace, (pmix_proc_t **)&peers.array, &peers.size) == PMIX_SUCCESS) {
			record(same_host(job, rank, job->rank) ? "node" : "remote-node", "PMIx_Resolve_peers", "",
			       &(pmix_value_t){.type = PMIX_DATA_ARRAY, .data.darray = &peers});
		}
	}
}

static void query(char *key)
{
	pmix_query_t query = {.keys = (char *[]){key, NULL}};
	pmix_info_t *results;
	size_t n;

	if (PMIx_Query_info(&query, 1, &results, &n) != PMIX_SUCCESS)
		return;
	for (size_t i = 0; i < n; i++)
		record("query", results[i].key, "", &results[i].value);
}

void ask_server(const struct layout *job)
{
	struct pass pass = {0};

	/* MPI_Init has connected, so this only counts a reference. */
	if (PMIx_Init(&me, NULL, 0) != PMIX_SUCCESS)
		abort();
	get_all(&pass, job);
	resolve(job);
	pass.on_request = true;
	pass.next = 0;
	get_all(&pass, job);
	query(PMIX_QUERY_NUM_PSETS);
	query(PMIX_QUERY_PSET_NAMES);
	PMIx_Finalize(NULL, 0);
}
