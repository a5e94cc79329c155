// Fails in the way that its argument names. With "peer", rank 0 dies while
// rank 1 still talks to it.
#include <mpi.h>
#include <string.h>
#include <unistd.h>

static char data[1 << 24];

int main(int argc, char **argv) {
  char *how = argv[1];
  int rank;
  if (!strcmp(how, "early")) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (!strcmp(how, "rank")) MPI_Send(data, 1, MPI_CHAR, 7, 0, MPI_COMM_WORLD);
  if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 3);
  if (!strcmp(how, "segv")) *(volatile int *)0 = 1;
  if (rank == 0) alarm(1);
  for (;;) {
    if (rank == 1) MPI_Send(data, sizeof data, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    else MPI_Recv(data, sizeof data, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}
