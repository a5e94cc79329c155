/*
 * Counts the primes below a million, with each rank testing its share.
 * It needs nothing of golaunch, and may be built with any MPI.
 *
 *	mpicc -o primes primes.c
 *	golaunch -np 4 ./primes
 */
#include <mpi.h>
#include <stdio.h>

enum { LIMIT = 1000000 };

static int is_odd_prime(int n)
{
	for (int d = 3; d * d <= n; d += 2)
		if (n % d == 0)
			return 0;
	return 1;
}

int main(int argc, char **argv)
{
	int rank, size, total;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);

	int mine = rank == 0; /* for 2 */
	for (int n = 3 + 2 * rank; n < LIMIT; n += 2 * size)
		mine += is_odd_prime(n);

	MPI_Reduce(&mine, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks found %d primes below %d\n", size, total, LIMIT);
	return MPI_Finalize();
}
