// A stand-in for libnvidia-ml: two GPUs, a driver too old for MIG, and one Xid
// for each event set. A handle is the address of an entry in gpus.
#include <stdint.h>
#include <stdio.h>

enum { SUCCESS = 0, TIMEOUT = 10, XID_EVENT = 8 };

struct pci { char old_address[16]; unsigned domain, bus, device; };
struct event { int *gpu; uint64_t type, data; unsigned gpu_instance, compute_instance; };

static int gpus[] = {0, 1}, pending;

int nvmlInit(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "error"; }

int nvmlDeviceGetCount(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex(unsigned i, int **gpu) { *gpu = &gpus[i]; return SUCCESS; }
int nvmlDeviceGetUUID(int *gpu, char *s, unsigned n) { snprintf(s, n, "GPU-%d", *gpu); return SUCCESS; }
int nvmlDeviceGetName(int *gpu, char *s, unsigned n) { snprintf(s, n, "Test X1"); return SUCCESS; }

int nvmlDeviceGetPciInfo(int *gpu, struct pci *pci) {
	*pci = (struct pci){.bus = 0x1a + *gpu};
	snprintf(pci->old_address, sizeof pci->old_address, "0000:%02X:00.0", 0x1a + *gpu);
	return SUCCESS;
}

int nvmlEventSetCreate(int **set) { pending = 1; *set = &pending; return SUCCESS; }
int nvmlEventSetFree(int *set) { return SUCCESS; }
int nvmlDeviceRegisterEvents(int *gpu, uint64_t types, int *set) { return SUCCESS; }

int nvmlEventSetWait(int *set, struct event *event, unsigned ms) {
	if (!*set)
		return TIMEOUT;
	*set = 0;
	*event = (struct event){&gpus[1], XID_EVENT, 79, -1, -1};
	return SUCCESS;
}
