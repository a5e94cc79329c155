/* A server publishes a port and spawns a client, which looks it up and connects. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define SERVICE "the-service"

static char host[256], port[MPI_MAX_PORT_NAME];

static void look(const char *when)
{
	char found[MPI_MAX_PORT_NAME];
	int error;

	/* Libraries differ in which of the two takes an error with no communicator. */
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
	error = MPI_Lookup_name(SERVICE, MPI_INFO_NULL, found);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
	printf("%s: %s\n", when, error ? "not found" : found);
}

static void serve(char *self)
{
	char other[sizeof host];
	MPI_Comm child, client;

	look("before publishing");
	MPI_Open_port(MPI_INFO_NULL, port);
	MPI_Publish_name(SERVICE, MPI_INFO_NULL, port);
	MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &child, MPI_ERRCODES_IGNORE);

	MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &client);
	MPI_Recv(other, sizeof other, MPI_CHAR, 0, 0, client, MPI_STATUS_IGNORE);
	printf("server on %s heard from %s\n", host, other);
	MPI_Comm_disconnect(&client);
	MPI_Comm_disconnect(&child);

	MPI_Unpublish_name(SERVICE, MPI_INFO_NULL, port);
	MPI_Close_port(port);
	look("after unpublishing");
}

static void call(MPI_Comm parent)
{
	MPI_Comm server;

	MPI_Lookup_name(SERVICE, MPI_INFO_NULL, port);
	MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
	MPI_Send(host, sizeof host, MPI_CHAR, 0, 0, server);
	MPI_Comm_disconnect(&server);
	MPI_Comm_disconnect(&parent);
}

int main(int argc, char **argv)
{
	MPI_Comm parent;

	MPI_Init(&argc, &argv);
	gethostname(host, sizeof host);
	MPI_Comm_get_parent(&parent);
	if (parent == MPI_COMM_NULL)
		serve(argv[0]);
	else
		call(parent);
	return MPI_Finalize();
}
