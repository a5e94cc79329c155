/* Prints the nanoseconds that MPI_Init took: by the clock, and of this process's CPU. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static long long now(clockid_t clock)
{
	struct timespec t;

	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int main(int argc, char **argv)
{
	long long wall = now(CLOCK_MONOTONIC), cpu = now(CLOCK_PROCESS_CPUTIME_ID);
	int size;

	MPI_Init(&argc, &argv);
	wall = now(CLOCK_MONOTONIC) - wall;
	cpu = now(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	printf("init of %d: %lld %lld\n", size, wall, cpu);
	return MPI_Finalize();
}
