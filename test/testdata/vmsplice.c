/* Prints the numbers from 1 with vmsplice, and uses its one buffer again as soon as the pipe is empty. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

enum { width = 16, lines = 4096, rounds = 400 };

static char buffer[width * lines + 1] __attribute__((aligned(4096)));

int main(void) {
	for (int number = 0, held; number < lines * rounds;) {
		for (int i = 0; i < lines; i++)
			sprintf(buffer + i * width, "%15d\n", ++number);
		for (struct iovec rest = {buffer, width * lines}; rest.iov_len > 0;) {
			ssize_t n = vmsplice(1, &rest, 1, 0);
			if (n < 0)
				return 1;
			rest.iov_base += n, rest.iov_len -= n;
		}
		while (ioctl(1, FIONREAD, &held) == 0 && held > 0)
			sched_yield();
	}
}
