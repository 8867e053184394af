// The least that a launch costs the host: the driver's own call, in a loop.

#include <cuda.h>

__global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

extern "C" __attribute__((visibility("default"))) int launch(int calls, int blocks, int threads, float a,
                                                             const float* x, float* y) {
  decltype(&cuLaunchKernel) driver;
  cudaFunction_t function;
  if (int error = cudaGetDriverEntryPointByVersion("cuLaunchKernel", (void**)&driver, 13000, cudaEnableLegacyStream))
    return error;
  if (int error = cudaGetFuncBySymbol(&function, (void*)saxpy)) return error;
  int n = blocks * threads;
  void* parameters[] = {&a, &x, &y, &n};
  for (int call = 0; call < calls; call++)
    if (int error = driver(function, blocks, 1, 1, threads, 1, 1, 0, nullptr, parameters, nullptr)) return error;
  return 0;
}
