/* Records one fact, as a line "scope:key=value". */
void fact(const char *scope, const char *key, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Returns what a path in a temporary folder leads to, and any other text as it is. */
const char *without_path(const char *text);

/* A job's layout, as the ranks themselves see it. */
struct layout {
	int rank, size;
	struct {
		char host[256];
		int program;
	} ranks[16];
};

/* Records what the launcher's server tells: pmix.c for Open MPI, pmi.c for MPICH. */
void ask_server(const struct layout *job);
