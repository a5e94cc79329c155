// Ranks that carry on without those that die. Each argument is a step:
//
//	kill=R, exit=R, abort=R  rank R dies in that way
//	wait                     all say "ready", and then wait for any rank to die
//	late=R                   rank R is killed after MPI_Finalize, before the rest say "done"
//	fail                     the survivors exit 3 after MPI_Finalize
//	spawn                    rank 0 spawns a job, and all go on once the file "ended" exists
//	orphan                   rank 0 spawns a job, which aborts once the file "ended" exists
//	linger                   all go on once the file "leave" exists
//	fatal                    errors are left fatal
//
// After each death the rest revoke, shrink and count themselves.
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static MPI_Comm comm;

static void recover(void) {
	while (MPI_Barrier(comm) == MPI_SUCCESS)
		usleep(10000);
	MPIX_Comm_revoke(comm);
	MPI_Comm rest;
	if (MPIX_Comm_shrink(comm, &rest) != MPI_SUCCESS)
		exit(10);
	comm = rest;
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

static void await(const char *file) {
	while (access(file, F_OK) != 0)
		usleep(10000);
}

int main(int argc, char **argv) {
	int rank, victim, late = -1, status = 0, one = 1, count;
	signal(SIGPIPE, SIG_IGN); // Open MPI may write to a dead rank's socket
	MPI_Init(&argc, &argv);
	MPI_Comm other;
	MPI_Comm_get_parent(&other);
	if (other != MPI_COMM_NULL) {
		MPI_Comm_disconnect(&other);
		if (argc > 1) {
			await("ended");
			setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
			abort();
		}
		return MPI_Finalize();
	}
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_dup(MPI_COMM_WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	for (int i = 1; i < argc; i++) {
		const char *step = argv[i];
		if (strcmp(step, "fail") == 0) {
			status = 3;
			continue;
		} else if (sscanf(step, "late=%d", &late) == 1) {
			continue;
		} else if (strcmp(step, "spawn") == 0) {
			if (rank == 0 && MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE) == MPI_SUCCESS)
				MPI_Comm_disconnect(&other);
			puts("spawned");
			fflush(stdout);
			await("ended");
			continue;
		} else if (strcmp(step, "linger") == 0) {
			await("leave");
			continue;
		} else if (strcmp(step, "orphan") == 0) {
			if (rank == 0 && MPI_Comm_spawn(argv[0], argv + i, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE) == MPI_SUCCESS)
				MPI_Comm_disconnect(&other);
			continue;
		} else if (strcmp(step, "fatal") == 0) {
			MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
			continue;
		}
		// Open MPI can crash if a rank dies during a communicator's first collective.
		MPI_Barrier(comm);
		// Unlike a barrier, an agreement cannot fail for a death that follows it.
		int flag = 1;
		MPIX_Comm_agree(comm, &flag);
		if (strcmp(step, "wait") == 0) {
			puts("ready");
			fflush(stdout);
		} else if (sscanf(step, "kill=%d", &victim) == 1 && victim == rank) {
			raise(SIGKILL);
		} else if (sscanf(step, "exit=%d", &victim) == 1 && victim == rank) {
			_exit(0);
		} else if (sscanf(step, "abort=%d", &victim) == 1 && victim == rank) {
			MPI_Abort(MPI_COMM_SELF, 42);
		}
		recover();
	}
	if (MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS)
		return 11;
	printf("rank %d counts %d\n", rank, count);
	fflush(stdout);
	MPI_Finalize();
	if (late == rank)
		raise(SIGKILL);
	if (late >= 0) {
		usleep(500000);
		puts("done");
	}
	return status;
}
