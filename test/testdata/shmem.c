/* The second process ends the job while the first waits for it. */
#include <shmem.h>
#include <stdio.h>

int main(void)
{
	shmem_init();
	puts("unflushed");
	shmem_barrier_all();
	if (shmem_my_pe() == 1)
		shmem_global_exit(0);
	shmem_barrier_all();
	return 1;
}
