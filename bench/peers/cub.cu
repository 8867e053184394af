// CUB's device-wide primitives behind a C interface. With no `temp`, a call only reports the bytes it needs.

#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_select.cuh>

#include <cstdint>

struct alignas(8) Affine {
  float a, b;
};

struct Compose {
  __host__ __device__ Affine operator()(Affine f, Affine g) const { return {g.a * f.a, g.a * f.b + g.b}; }
};

struct alignas(16) Quaternion {
  float w, x, y, z;
};

struct Hamilton {
  __host__ __device__ Quaternion operator()(Quaternion p, Quaternion q) const {
    return {p.w * q.w - p.x * q.x - p.y * q.y - p.z * q.z, p.w * q.x + p.x * q.w + p.y * q.z - p.z * q.y,
            p.w * q.y - p.x * q.z + p.y * q.w + p.z * q.x, p.w * q.z + p.x * q.y - p.y * q.x + p.z * q.w};
  }
};

#define EXPORT extern "C" __attribute__((visibility("default"))) int
#define PRIMITIVE(name, In, Out) \
  EXPORT name(void* temp, size_t& bytes, const In* in, Out* out, int n, cudaStream_t stream)

EXPORT version() { return CUB_VERSION; }

PRIMITIVE(sum_float32, float, float) { return cub::DeviceReduce::Sum(temp, bytes, in, out, n, stream); }

PRIMITIVE(sum_uint8, uint8_t, uint64_t) { return cub::DeviceReduce::Sum(temp, bytes, in, out, n, stream); }

// The index goes to out[0], and the maximum to the word after it.
PRIMITIVE(argmax_float32, float, int64_t) {
  return cub::DeviceReduce::ArgMax(temp, bytes, in, reinterpret_cast<float*>(out + 1), out, n, stream);
}

PRIMITIVE(scan_float32, float, float) { return cub::DeviceScan::InclusiveSum(temp, bytes, in, out, n, stream); }

PRIMITIVE(scan_float64, double, double) { return cub::DeviceScan::InclusiveSum(temp, bytes, in, out, n, stream); }

PRIMITIVE(scan_affine, Affine, Affine) {
  return cub::DeviceScan::InclusiveScan(temp, bytes, in, out, Compose{}, n, stream);
}

PRIMITIVE(scan_quaternion, Quaternion, Quaternion) {
  return cub::DeviceScan::InclusiveScan(temp, bytes, in, out, Hamilton{}, n, stream);
}

PRIMITIVE(sort_uint32, uint32_t, uint32_t) {
  return cub::DeviceRadixSort::SortKeys(temp, bytes, in, out, n, 0, 32, stream);
}

// The values follow the keys, in both arrays.
PRIMITIVE(sort_pairs_uint32, uint32_t, uint32_t) {
  return cub::DeviceRadixSort::SortPairs(temp, bytes, in, out, in + n / 2, out + n / 2, n / 2, 0, 32, stream);
}

struct Positive {
  __device__ bool operator()(float x) const { return x > 0; }
};

// The count goes after the room for n elements.
PRIMITIVE(select_positive, float, float) {
  return cub::DeviceSelect::If(temp, bytes, in, out, reinterpret_cast<int*>(out + n), n, Positive{}, stream);
}

PRIMITIVE(bincount_uint8, uint8_t, int) {
  return cub::DeviceHistogram::HistogramEven(temp, bytes, in, out, 257, 0, 256, n, stream);
}

EXPORT segmented_sum(void* temp, size_t& bytes, const float* in, float* out, int n, cudaStream_t stream,
                     const int* offsets, int segments) {
  return cub::DeviceSegmentedReduce::Sum(temp, bytes, in, out, segments, offsets, offsets + 1, stream);
}
