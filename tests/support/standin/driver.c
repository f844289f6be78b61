/* libcuda.so.1: the driver calls that the product and the frameworks make. It needs no header of
 * NVIDIA's, so the tests without a CUDA build use it too. */
#include "cards.h"
#include "device.h"

/* Cards. */

int cuInit(unsigned flags) { return state_number("cuda_error", MACHINE, 0) ?: standin_start(); }
int cuDriverGetVersion(int *version) { *version = state_number("compat", MACHINE, driver_cuda()); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *text, int size, int device) { strcpy(text, card_name(standin_card(device))); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = card_bytes(standin_card(device)); return 0; }

int cuDeviceCanAccessPeer(int *can) { *can = 0; return 0; }

int cuDeviceGetCount(int *count) {
    *count = standin_visible() < 0 ? 0 : standin_visible();
    return standin_visible() < 0 ? NOT_INITIALIZED : standin_start();
}

int cuDeviceGetPCIBusId(char *text, int size, int device) {
    sprintf(text, "0000:%02X:00.0", standin_card(device) + 1);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int card = standin_card(device);
    /* By CUdevice_attribute: the limits of a mid-range Ampere card. */
    const int known[150] = {
        [1] = 1024,                                     /* threads a block */
        [2] = 1024, [3] = 1024, [4] = 64,               /* a block's sides */
        [5] = 2147483647, [6] = 65535, [7] = 65535,     /* a grid's sides */
        [8] = 49152, [81] = 102400, [97] = 101376,      /* shared memory */
        [12] = 65536, [82] = 65536,                     /* registers */
        [10] = 32, [39] = 1536, [106] = 16,             /* warp; a multiprocessor's threads and blocks */
        [16] = state_number("processors", card, 28),
        [13] = 1700000, [36] = 7000000,                 /* clocks */
        [37] = 192, [38] = 3 << 20,                     /* bus width, L2 */
        [41] = 1, [102] = 1,                            /* unified addresses, virtual memory */
        [33] = card + 1,                                /* PCI bus */
        [75] = card_capability(card) / 10, [76] = card_capability(card) % 10,
    };
    *value = attribute < 150 ? known[attribute] : 0;
    return 0;
}

/* The context. The file `context` holds the status of making one, or "hang". */

static char context;

int cuDevicePrimaryCtxRetain(void **made, int device) {
    const char *planted = state_text("context", standin_card(device), "0");
    if (!strcmp(planted, "hang")) sleep(1000);
    int status = atoi(planted);
    *made = &context;
    return status ? status : standin_enter();
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0, *active = standin_has_context();
    return 0;
}

int cuCtxGetCurrent(void **current) { *current = standin_has_context() ? &context : NULL; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = 0, *greatest = -5; return 0; }
int cuCtxSynchronize(void) { return standin_wait(); }
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuDevicePrimaryCtxSetFlags_v2)
DOES_NOTHING(cuDevicePrimaryCtxRelease_v2)

/* Memory. */

int cuMemAlloc_v2(void **at, size_t size) { return standin_allocate(at, size, DEVICE_MEMORY); }
int cuMemHostAlloc(void **at, size_t size) { return standin_allocate(at, size, PINNED_MEMORY); }
int cuMemFree_v2(void *at) { return standin_free(at); }
int cuMemFreeHost(void *at) { return standin_free(at); }

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    *free_bytes = standin_free_bytes(), *total = card_bytes(standin_card(0));
    return 0;
}

int cuPointerGetAttribute(void *value, int attribute, void *at) {
    enum { CONTEXT = 1, MEMORY_TYPE = 2 };
    if (attribute == CONTEXT) *(void **)value = &context;
    else *(int *)value = attribute == MEMORY_TYPE ? standin_memory_kind(at) : 0;
    return 0;
}

/* Virtual memory: reserving the addresses is what allocates here. */
int cuMemGetAllocationGranularity(size_t *bytes) { *bytes = 2 << 20; return 0; }
int cuMemAddressReserve(void **at, size_t size) { return standin_allocate(at, size, DEVICE_MEMORY); }
int cuMemAddressFree(void *at) { return standin_free(at); }

int cuMemCreate(unsigned long long *handle, size_t size) {
    *handle = 1;
    return size > standin_free_bytes() ? OUT_OF_MEMORY : 0;
}
DOES_NOTHING(cuMemMap)
DOES_NOTHING(cuMemUnmap)
DOES_NOTHING(cuMemSetAccess)
DOES_NOTHING(cuMemRelease)

#define COPIES(name) DEFINE(name, (void *to, void *from, size_t size), memmove(to, from, size); return standin_enter())
COPIES(cuMemcpyAsync)
COPIES(cuMemcpyHtoDAsync_v2)
COPIES(cuMemcpyDtoHAsync_v2)
COPIES(cuMemcpyDtoDAsync_v2)

int cuMemcpyDtoH_v2(char *to, void *from, size_t size) {
    memmove(to, from, size);
    if (state_text("corrupt", standin_card(0), NULL)) to[0] ^= 1;
    return standin_wait();
}

int cuMemsetD8Async(void *at, unsigned char value, size_t count) {
    memset(at, value, count);
    return standin_enter();
}

int cuMemsetD32_v2(unsigned *at, unsigned value, size_t count) {
    while (count--) *at++ = value;
    return standin_enter();
}
int cuMemsetD32Async(unsigned *at, unsigned value, size_t count) { return cuMemsetD32_v2(at, value, count); }

/* Streams, events and kernels. Everything has happened by the time that a call returns. */

MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuStreamCreateWithPriority)
MAKES_HANDLE(cuEventCreate)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleLoadDataEx)
MAKES_HANDLE(cuModuleLoadFatBinary)
MAKES_HANDLE(cuModuleGetFunction)
DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuStreamQuery)
DOES_NOTHING(cuStreamWaitEvent)
DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuEventRecord)
DOES_NOTHING(cuModuleUnload)
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 1; return 0; }
int cuStreamIsCapturing(void *stream, int *capturing) { *capturing = 0; return 0; }
int cuStreamSynchronize(void) { return standin_wait(); }
int cuEventSynchronize(void) { return standin_wait(); }
int cuEventQuery(void) { return standin_wait(); }
int cuLaunchKernel(void) { return standin_launch(); }
int cuLaunchKernelEx(void) { return standin_launch(); }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return 0; }

/* Errors, in the real driver's words. */

static const struct { int status; const char *name, *text; } errors[] = {
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {100, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {710, "CUDA_ERROR_ASSERT", "device-side assert triggered"},
    {719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {0, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

static int error_index(int status) {
    int index = 0;
    while (errors[index].status && errors[index].status != status) index++;
    return index;
}
int cuGetErrorName(int status, const char **name) { *name = errors[error_index(status)].name; return 0; }
int cuGetErrorString(int status, const char **text) { *text = errors[error_index(status)].text; return 0; }
