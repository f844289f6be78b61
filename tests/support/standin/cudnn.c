/* cuDNN's calls that need a card. The real library behind this one keeps the descriptors and lays
 * the weights out. site/standin/cudnn.py answers the calls that compute. */
#define _GNU_SOURCE
#include <cudnn.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

#define REAL(name) ((__typeof__(&name))dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), #name))

/* Gets the call's name and those of its arguments that matter, each as wide as a pointer. */
int (*standin_python)(const char *call, const void **arguments);
#define IN_PYTHON(call, ...) standin_python(call, (const void *[]){__VA_ARGS__})

static cudnnStatus_t planted(const char *where) {
    const char *from = getenv("STANDIN_FROM_CUDNN");
    if (from && REAL(cudnnGetVersion)() < atol(from)) where = "nowhere";
    int status = standin_enter() ? CUDNN_STATUS_EXECUTION_FAILED : standin_fault(where);
    return status >= 700 && status < 800 ? CUDNN_STATUS_EXECUTION_FAILED : status;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = calloc(1, 1 << 16);
    return planted("create");
}
DOES_NOTHING(cudnnDestroy)
DOES_NOTHING(cudnnSetStream)

/* Real cuDNN seeds its dropout states with a kernel, so it is given none. */

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *size) {
    *size = 1 << 20;
    return 0;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float rate,
                                        void *states, size_t size, unsigned long long seed) {
    if (states) IN_PYTHON("seed", (void *)seed);
    return REAL(cudnnSetDropoutDescriptor)(descriptor, handle, rate, NULL, 0, seed);
}

cudnnStatus_t cudnnRestoreDropoutDescriptor(cudnnDropoutDescriptor_t descriptor, cudnnHandle_t handle, float rate,
                                            void *states, size_t size, unsigned long long seed) {
    return REAL(cudnnSetDropoutDescriptor)(descriptor, handle, rate, NULL, 0, seed);
}

/* With no card behind the handle, real cuDNN refuses the persistent algorithms. */
cudnnStatus_t cudnnSetRNNDescriptor_v8(
    cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
    cudnnDirectionMode_t direction, cudnnRNNInputMode_t input, cudnnDataType_t type, cudnnDataType_t precision,
    cudnnMathType_t math, int32_t inputs, int32_t units, int32_t projection, int32_t layers,
    cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    const char *path = getenv("STANDIN_ASKED");
    FILE *asked = path ? fopen(path, "a") : NULL;
    if (asked) fprintf(asked, "algorithm=%d type=%d math=%d\n", algorithm, type, math), fclose(asked);
    return REAL(cudnnSetRNNDescriptor_v8)(rnn, CUDNN_RNN_ALGO_STANDARD, cell, bias, direction, input, type,
                                          precision, math, inputs, units, projection, layers, dropout, flags);
}

/* Real cuDNN sizes bfloat16 only for a card that has it, so it is asked about float16. */
static void set_data_type(cudnnRNNDescriptor_t rnn, cudnnRNNDataDescriptor_t data, int from, int to) {
    enum { MOST_ROWS = 1 << 16 };
    int v[12], layout, length, batch, width, *lengths = malloc(MOST_ROWS * sizeof(int)), *type = v + 5;
    cudnnDropoutDescriptor_t dropout;
    uint32_t flags;
    double padding;
    REAL(cudnnGetRNNDescriptor_v8)(rnn, v, v + 1, v + 2, v + 3, v + 4, type, v + 6, v + 7, v + 8, v + 9, v + 10,
                                   v + 11, &dropout, &flags);
    if (*type == from) {
        REAL(cudnnSetRNNDescriptor_v8)(rnn, v[0], v[1], v[2], v[3], v[4], to, v[6], v[7], v[8], v[9], v[10], v[11],
                                       dropout, flags);
        REAL(cudnnGetRNNDataDescriptor)(data, type, &layout, &length, &batch, &width, MOST_ROWS, lengths, &padding);
        REAL(cudnnSetRNNDataDescriptor)(data, to, layout, length, batch, width, lengths, NULL);
    }
    free(lengths);
}

/* With no card behind the handle, real cuDNN 9 gives the sizes and then an error. */
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t mode,
                                        cudnnRNNDataDescriptor_t data, size_t *workspace, size_t *reserve) {
    *workspace = 0;
    cudnnStatus_t status = REAL(cudnnGetRNNTempSpaceSizes)(handle, rnn, mode, data, workspace, reserve);
    if (!*workspace) {
        set_data_type(rnn, data, CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF);
        status = REAL(cudnnGetRNNTempSpaceSizes)(handle, rnn, mode, data, workspace, reserve);
        if (*workspace) set_data_type(rnn, data, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16);
    }
    return *workspace ? CUDNN_STATUS_SUCCESS : status;
}

cudnnStatus_t cudnnRNNForward(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnForwardMode_t mode, const int32_t lengths[],
    cudnnRNNDataDescriptor_t x_layout, const void *x, cudnnRNNDataDescriptor_t y_layout, void *y,
    cudnnTensorDescriptor_t h_layout, const void *hx, void *hy, cudnnTensorDescriptor_t c_layout, const void *cx,
    void *cy, size_t weight_bytes, const void *weights, size_t workspace_bytes, void *workspace,
    size_t reserve_bytes, void *reserve) {
    return planted("forward") ?: IN_PYTHON("forward", handle, rnn, (void *)mode, x_layout, x, y, hx, hy, cx, cy,
                                           (void *)weight_bytes, weights, reserve);
}

cudnnStatus_t cudnnRNNBackwardData_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, const int32_t lengths[], cudnnRNNDataDescriptor_t y_layout,
    const void *y, const void *dy, cudnnRNNDataDescriptor_t x_layout, void *dx, cudnnTensorDescriptor_t h_layout,
    const void *hx, const void *dhy, void *dhx, cudnnTensorDescriptor_t c_layout, const void *cx, const void *dcy,
    void *dcx, size_t weight_bytes, const void *weights, size_t workspace_bytes, void *workspace,
    size_t reserve_bytes, void *reserve) {
    return planted("backward") ?: IN_PYTHON("backward", dy, dx, dhy, dhx, dcy, dcx, reserve);
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, cudnnWgradMode_t mode, const int32_t lengths[],
    cudnnRNNDataDescriptor_t x_layout, const void *x, cudnnTensorDescriptor_t h_layout, const void *hx,
    cudnnRNNDataDescriptor_t y_layout, const void *y, size_t weight_bytes, void *gradients, size_t workspace_bytes,
    void *workspace, size_t reserve_bytes, void *reserve) {
    return planted("weights") ?: IN_PYTHON("weights", gradients, reserve);
}
