/* Runs cat after MPI_Init. It fails on a stdin that is closed or non-blocking. */
#include <mpi.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int status;
	pid_t child;

	MPI_Init(&argc, &argv);
	child = fork();
	if (child == 0) {
		execlp("cat", "cat", (char *)NULL);
		_exit(127);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
		return 1;
	printf("cat exited %d\n", WEXITSTATUS(status));
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Finalize();
}
