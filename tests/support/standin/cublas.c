/* cuBLAS and cuBLASLt. Only a card that computes nothing multiplies here: see site/. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

enum { EXECUTION_FAILED = 13, HEURISTIC_RESULT_BYTES = 96 };
#define MULTIPLIES(name) DEFINE(name, (void), return standin_launch() ? EXECUTION_FAILED : 0)

MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasGetMathMode)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasGetPointerMode_v2)
DOES_NOTHING(cublasSetPointerMode_v2)
MULTIPLIES(cublasSdot_v2)
MULTIPLIES(cublasSgemv_v2)
MULTIPLIES(cublasSgemm_v2)
MULTIPLIES(cublasSgemmEx)
MULTIPLIES(cublasSgemmStridedBatched)
MULTIPLIES(cublasGemmEx)
MULTIPLIES(cublasGemmStridedBatchedEx)
MULTIPLIES(cublasLtMatmul)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
    memset(results, 0, HEURISTIC_RESULT_BYTES);
    *found = 1;
    return 0;
}
