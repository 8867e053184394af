// The kernels of bench/beginner.py in CUDA C++.

__global__ void saxpy_kernel(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__global__ void stencil_kernel(const float* __restrict__ u, float* __restrict__ out, int rows, int columns) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (0 < i && i < rows - 1 && 0 < j && j < columns - 1) {
    out[i * columns + j] = 0.25f * (u[(i - 1) * columns + j] + u[(i + 1) * columns + j] +
                                    u[i * columns + j - 1] + u[i * columns + j + 1]);
  }
}

__global__ void matmul_kernel(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
                              int rows, int columns, int depth) {
  int j = blockIdx.x * blockDim.x + threadIdx.x;
  int i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i < rows && j < columns) {
    float total = 0;
    for (int k = 0; k < depth; k++) total += a[i * depth + k] * b[k * columns + j];
    c[i * columns + j] = total;
  }
}

// `s` holds the grid's x and y, and then the block's.
#define LAUNCHER(name, ...) \
  extern "C" __attribute__((visibility("default"))) int name(const int* s, cudaStream_t stream, __VA_ARGS__)
#define SIZES dim3(s[0], s[1]), dim3(s[2], s[3]), 0, stream

LAUNCHER(saxpy, float a, const float* x, float* y, int n) {
  saxpy_kernel<<<SIZES>>>(a, x, y, n);
  return cudaGetLastError();
}

LAUNCHER(stencil, const float* u, float* out, int n) {
  stencil_kernel<<<SIZES>>>(u, out, n, n);
  return cudaGetLastError();
}

LAUNCHER(matmul, const float* a, const float* b, float* c, int n) {
  matmul_kernel<<<SIZES>>>(a, b, c, n, n, n);
  return cudaGetLastError();
}
