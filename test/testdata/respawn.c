// Ranks that spawn replacements for the dead. First all but rank 0 die, and then that one.
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void leave(int sig) { _exit(0); }

int main(int argc, char **argv) {
	int rank, size, left, round = 0, flag = 1;
	MPI_Comm all, rest, other;
	signal(SIGPIPE, SIG_IGN); // Open MPI may write to a dead rank's socket
	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&other);
	if (other == MPI_COMM_NULL) {
		MPI_Comm_dup(MPI_COMM_WORLD, &all);
	} else {
		MPI_Intercomm_merge(other, 1, &all);
		MPI_Bcast(&round, 1, MPI_INT, 0, all);
	}
	for (;;) {
		MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
		MPI_Comm_rank(all, &rank);
		MPI_Comm_size(all, &size);
		// Open MPI can crash if a rank dies during a communicator's first collective.
		MPI_Barrier(all);
		MPIX_Comm_agree(all, &flag);
		if (round == 2)
			break;
		usleep(200000);
		if (round == 0 ? rank > 0 : rank == 0)
			raise(SIGKILL);
		for (left = size; left > (round == 0 ? 1 : size - 1); all = rest) {
			while (MPI_Barrier(all) == MPI_SUCCESS)
				usleep(10000);
			MPIX_Comm_revoke(all);
			MPIX_Comm_shrink(all, &rest);
			MPI_Comm_set_errhandler(rest, MPI_ERRORS_RETURN);
			MPI_Comm_size(rest, &left);
		}
		if (MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, size - left, MPI_INFO_NULL, 0, all, &other, MPI_ERRCODES_IGNORE) != MPI_SUCCESS)
			return 10;
		MPI_Intercomm_merge(other, 0, &all);
		round++;
		MPI_Bcast(&round, 1, MPI_INT, 0, all);
	}
	if (rank == 0)
		printf("%d ranks have finished\n", size);
	fflush(stdout);
	// After a death, Open MPI now and then spins for ever in MPI_Finalize.
	signal(SIGALRM, leave);
	alarm(3);
	return MPI_Finalize();
}
