// Uses the GPU, and then fails in the way that the first argument names.
// A second argument is the percentage of the GPU's memory to take first.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <unistd.h>

__global__ void store(int *p) { *p = 1; }
__global__ void bounded(unsigned n) { assert(threadIdx.x < n); }

static void check(cudaError_t e) {
	if (e != cudaSuccess) throw std::runtime_error(cudaGetErrorString(e));
}

static void crash() { *(volatile int *)0 = 1; }

// list prints the UUID of each GPU that CUDA sees, as nvidia-smi writes it.
static void list() {
	int n = 0;
	if (cudaGetDeviceCount(&n) != cudaSuccess) return;
	for (int i = 0; i < n; i++) {
		cudaDeviceProp p;
		check(cudaGetDeviceProperties(&p, i));
		printf("GPU");
		for (int j = 0; j < 16; j++) printf(j == 0 || (j >= 4 && j <= 10 && j % 2 == 0) ? "-%02x" : "%02x", (unsigned char)p.uuid.bytes[j]);
		printf("\n");
	}
}

int main(int argc, char **argv) {
	std::string how = argv[1];
	if (how == "list") return list(), 0;

	size_t free, total;
	void *memory;
	check(cudaMemGetInfo(&free, &total));
	if (argc > 2) check(cudaMalloc(&memory, total / 100 * atoi(argv[2])));
	puts("ready");
	fflush(stdout);

	if (how == "address") store<<<1, 1>>>((int *)8);
	if (how == "assert") return bounded<<<1, 4>>>(2), cudaDeviceSynchronize() != cudaSuccess;
	if (how == "segv") crash();
	if (how == "throw") throw std::runtime_error("engine plan is for another device");
	if (how == "wait") pause();
	check(cudaDeviceSynchronize());
}
