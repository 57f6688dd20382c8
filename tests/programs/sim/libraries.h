// A little of cuBLAS and cuRAND, whose own headers need others that PyTorch's wheels do not bring.
#pragma once

#include <cuda.h>

extern "C" {
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
int cublasCreate_v2(void **handle);
int cublasSgemm_v2(void *handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                   const float *alpha, const float *a, int lda, const float *b, int ldb, const float *beta,
                   float *c, int ldc);

int curandCreateGenerator(void **generator, int kind);
int curandSetStream(void *generator, CUstream);
int curandGenerateUniform(void *generator, float *out, size_t count);
}
