// Fails in the way that its argument names.
#include <assert.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int total;
static void *add(void *unused) { total++; return unused; }

int main(int argc, char **argv) {
  char *how = argv[1], *p = malloc(8);
  if (!strcmp(how, "assert")) assert(argc > 2);
  if (!strcmp(how, "overflow")) p[6 + argc] = 1;
  if (!strcmp(how, "leak")) p = NULL;
  if (!strcmp(how, "free")) free(p);
  if (!strcmp(how, "signed")) total = INT_MAX - 1 + argc;
  if (!strcmp(how, "race")) {
    pthread_t t;
    pthread_create(&t, NULL, add, NULL);
    usleep(100000);
    add(NULL);
    pthread_join(t, NULL);
  }
  if (!strcmp(how, "pipe")) {
    int fd[2];
    signal(SIGPIPE, SIG_IGN);
    socketpair(AF_UNIX, SOCK_STREAM, 0, fd);
    close(fd[1]);
    if (write(fd[0], "x", 1) < 0) perror("write");
    return 1;
  }
  free(p);
}
