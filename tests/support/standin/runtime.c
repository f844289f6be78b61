/* The CUDA runtime's calls that need a card. The real library behind this one answers the rest.
 * It cannot simply run over driver.c, because it needs an undocumented table from the driver. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "cards.h"
#include "device.h"

int cuDeviceGetAttribute(int *value, int attribute, int device);

static __thread int last_error;

static cudaError_t noted(int status) {
    if (status) last_error = status;
    return status;
}
#define NEEDS_CONTEXT(name) DEFINE(name, (void), return noted(standin_enter()))
#define WAITS(name) DEFINE(name, (void), return noted(standin_wait()))
#define LAUNCHES(name) DEFINE(name, (void), return noted(standin_launch()))

cudaError_t cudaPeekAtLastError(void) {
    return last_error ? last_error : standin_has_context() ? standin_enter() : 0;
}

cudaError_t cudaGetLastError(void) {
    int status = cudaPeekAtLastError();
    last_error = 0;
    return status;
}

/* Cards. */

cudaError_t cudaDriverGetVersion(int *version) { *version = driver_cuda(); return 0; }
cudaError_t cudaGetDevice(int *device) { *device = 0; return noted(standin_start()); }
cudaError_t cudaSetDevice(int device) { standin_enter(); return noted(standin_start()); }

cudaError_t cudaGetDeviceCount(int *count) {
    int status = standin_start();
    *count = status ? 0 : standin_visible();
    return noted(status);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return cuDeviceGetAttribute(value, attribute, device); /* both enums have the same numbers */
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *into, int device) {
    int status = standin_start();
#define OF(name) ({ int value; cuDeviceGetAttribute(&value, cudaDevAttr##name, device); value; })
    *into = (struct cudaDeviceProp){
        .totalGlobalMem = card_bytes(standin_card(device)),
        .major = OF(ComputeCapabilityMajor),
        .minor = OF(ComputeCapabilityMinor),
        .pciBusID = OF(PciBusId),
        .multiProcessorCount = OF(MultiProcessorCount),
        .warpSize = OF(WarpSize),
        .maxThreadsPerBlock = OF(MaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = OF(MaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = OF(MaxBlocksPerMultiprocessor),
        .maxThreadsDim = {OF(MaxBlockDimX), OF(MaxBlockDimY), OF(MaxBlockDimZ)},
        .maxGridSize = {OF(MaxGridDimX), OF(MaxGridDimY), OF(MaxGridDimZ)},
        .sharedMemPerBlock = OF(MaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = OF(MaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = OF(MaxSharedMemoryPerMultiprocessor),
        .regsPerBlock = OF(MaxRegistersPerBlock),
        .regsPerMultiprocessor = OF(MaxRegistersPerMultiprocessor),
        .l2CacheSize = OF(L2CacheSize),
        .unifiedAddressing = OF(UnifiedAddressing),
    };
    strcpy(into->name, card_name(standin_card(device)));
    return noted(status);
}

static int not_supported(void) { return cudaErrorNotSupported; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!*function) *function = not_supported;
    if (result) *result = cudaDriverEntryPointSuccess;
    return 0;
}

/* Memory. */

cudaError_t cudaMalloc(void **at, size_t size) { return noted(standin_allocate(at, size, DEVICE_MEMORY)); }
cudaError_t cudaHostAlloc(void **at, size_t size, unsigned flags) { return noted(standin_allocate(at, size, PINNED_MEMORY)); }
cudaError_t cudaFree(void *at) { return noted(standin_free(at)); }
cudaError_t cudaFreeHost(void *at) { return noted(standin_free(at)); }

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    int status = standin_enter();
    *free_bytes = standin_free_bytes(), *total = card_bytes(standin_card(0));
    return noted(status);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *into, const void *at) {
    *into = (struct cudaPointerAttributes){.type = standin_memory_kind(at)};
    return noted(standin_enter());
}

DEFINE(cudaMemcpy, (void *to, void *from, size_t size), memmove(to, from, size); return noted(standin_wait()))
DEFINE(cudaMemcpyAsync, (void *to, void *from, size_t size), memmove(to, from, size); return noted(standin_enter()))
DEFINE(cudaMemset, (void *at, int value, size_t size), memset(at, value, size); return noted(standin_enter()))
DEFINE(cudaMemsetAsync, (void *at, int value, size_t size), return cudaMemset(at, value, size))

/* Streams and events. */

MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaEventCreateWithFlags)
NEEDS_CONTEXT(cudaEventRecord)
NEEDS_CONTEXT(cudaEventRecordWithFlags)
NEEDS_CONTEXT(cudaEventQuery)
NEEDS_CONTEXT(cudaStreamWaitEvent)
NEEDS_CONTEXT(cudaStreamQuery)
WAITS(cudaDeviceSynchronize)
WAITS(cudaStreamSynchronize)
WAITS(cudaEventSynchronize)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DEFINE(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = 0, *greatest = -5; return 0)
DEFINE(cudaStreamIsCapturing, (void *stream, int *capturing), *capturing = 0; return 0)
DEFINE(cudaStreamGetCaptureInfo, (void *stream, int *capturing), *capturing = 0; return 0)

/* Kernels. */

LAUNCHES(cudaLaunchKernel)
LAUNCHES(__cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)
LAUNCHES(cudaLaunchCooperativeKernel)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(__cudaGetKernel)
DEFINE(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks), *blocks = 2; return 0)
DEFINE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *blocks), *blocks = 2; return 0)

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *into, const void *function) {
    int built = card_capability(standin_card(0));
    *into = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = built, .binaryVersion = built};
    return 0;
}
