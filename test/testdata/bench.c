/* The benchmark's rank. It speaks PMI-1 itself, so that no library's time is
 * counted for any launcher.
 *
 *   bench exchange   put 200 bytes, pass a barrier, get and check every rank's
 *   bench die        after a barrier, rank 0 prints the time and fails, unless
 *                    the job has been restarted; the others wait for that
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int fd;
static char reply[1024];

static void fail(const char *why) {
	fprintf(stderr, "bench: %s: %s\n", why, reply);
	exit(2);
}

static int number(const char *name) {
	const char *value = getenv(name);
	return value ? atoi(value) : 0;
}

static void call(const char *format, ...) {
	char request[1024];
	va_list args;
	va_start(args, format);
	int n = vsnprintf(request, sizeof request, format, args);
	va_end(args);
	if (write(fd, request, n) != n)
		fail("cannot write");
	for (n = 0; n == 0 || reply[n - 1] != '\n';) {
		int got = read(fd, reply + n, sizeof reply - 1 - n);
		if (got <= 0)
			fail("cannot read");
		n += got;
	}
	reply[n - 1] = 0;
}

static const char *value_of(int rank) {
	static char value[201];
	memset(value, 'a' + rank % 26, 200);
	return value;
}

int main(int argc, char **argv) {
	int rank = number("PMI_RANK"), size = number("PMI_SIZE");
	char job[256];
	fd = number("PMI_FD");
	if (argc != 2 || size == 0)
		fail("needs a mode and a launcher");
	call("cmd=init pmi_version=1 pmi_subversion=1\n");
	call("cmd=get_my_kvsname\n");
	const char *name = strstr(reply, "kvsname=");
	if (!name || sscanf(name, "kvsname=%255s", job) != 1)
		fail("no name");

	if (strcmp(argv[1], "exchange") == 0) {
		call("cmd=put kvsname=%s key=k%d value=%s\n", job, rank, value_of(rank));
		call("cmd=barrier_in\n");
		for (int peer = 0; peer < size; peer++) {
			call("cmd=get kvsname=%s key=k%d\n", job, peer);
			if (!strstr(reply, value_of(peer)))
				fail("wrong value");
		}
	} else {
		call("cmd=barrier_in\n");
		struct timespec now;
		clock_gettime(CLOCK_REALTIME, &now);
		if (rank == 0)
			dprintf(1, "at %lld%09ld\n", (long long)now.tv_sec, now.tv_nsec);
		if (number("GOLAUNCH_RESTART") == 0) {
			if (rank != 0)
				pause();
			return 1;
		}
	}
	call("cmd=finalize\n");
	return 0;
}
