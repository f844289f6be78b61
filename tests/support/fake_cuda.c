/* libcuda.so.1 for the tests: enough for the health probe and the check before a fork. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int initialised;
static unsigned memory;
static int is(const char *mood) { return getenv("FAKE_CUDA") && !strcmp(getenv("FAKE_CUDA"), mood); }

int cuInit(unsigned flags) { initialised = 1; return 0; }
int cuDeviceGetCount(int *n) { *n = 0; return initialised ? 0 : 3; }
int cuDeviceGet(int *device, int i) { return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (is("wedged")) sleep(1000);
    return is("broken") ? 999 : 0;
}
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemAlloc_v2(unsigned long long *at, size_t n) { return 0; }
int cuMemsetD32_v2(unsigned long long at, unsigned value, size_t n) { memory = value; return 0; }
int cuMemcpyDtoH_v2(unsigned *to, unsigned long long at, size_t n) {
    *to = memory + is("corrupt");
    return 0;
}
