#include <cuda_bf16.h>

#include "base/cuda/runtime.hpp"
#include "formats/mxfp4.hpp"
#include "kernels/mxfp4/quantize.hpp"

namespace perclock::internal {
namespace {

constexpr unsigned threads = 128;

// A thread takes a block.
template <class Input>
__global__ __launch_bounds__(threads) void quantize_kernel(Matrix input, mxfp4::Quantized out,
                                                           mxfp4::BlockScales block_scales) {
  const std::int64_t blocks = input.columns / mx_block;
  const std::int64_t block = std::int64_t{blockIdx.x} * threads + threadIdx.x;
  if (block >= input.rows * blocks) return;
  const Input* const from = static_cast<const Input*>(input.data) +
                            block / blocks * input.row_stride + block % blocks * mx_block;
  MxValues values;
#pragma unroll
  for (int i = 0; i < mx_block; ++i) values[i] = static_cast<float>(from[i]);
  const Mxfp4Block encoded = encode_mxfp4(values, block_scales);
  reinterpret_cast<uint4*>(out.codes)[block] = cuda::std::bit_cast<uint4>(encoded.codes);
  out.scales[block] = encoded.scale;
}

// A thread takes a byte of codes.
__global__ __launch_bounds__(threads) void dequantize_kernel(mxfp4::Quantized input, float* out) {
  const std::int64_t byte = std::int64_t{blockIdx.x} * threads + threadIdx.x;
  if (2 * byte >= input.rows * input.columns) return;
  const float scale = decode_e8m0(input.scales[2 * byte / mx_block]);
  out[2 * byte] = decode_e2m1(input.codes[byte]) * scale;
  out[2 * byte + 1] = decode_e2m1(input.codes[byte] >> 4U) * scale;
}

}  // namespace

void launch_mxfp4_quantize(const Matrix& input, const mxfp4::Quantized& out, Stream stream,
                           mxfp4::BlockScales block_scales) {
  const std::size_t blocks = check_quantize(input, out);
  if (reinterpret_cast<std::uintptr_t>(out.codes) % sizeof(uint4) != 0)
    throw InputError("on a GPU, the codes must be aligned to 16 bytes");
  if (blocks == 0) return;
  auto kernel = quantize_kernel<float>;
  if (input.dtype == DType::bf16) kernel = quantize_kernel<__nv_bfloat16>;
  if (input.dtype == DType::f16) kernel = quantize_kernel<__half>;
  kernel<<<divide_up(blocks, threads), threads, 0, stream>>>(input, out, block_scales);
  check_cuda(cudaGetLastError(), "quantizing");
}

void launch_mxfp4_dequantize(const mxfp4::Quantized& input, float* out, Stream stream) {
  const std::size_t blocks = check_dequantize(input, out);
  if (blocks == 0) return;
  dequantize_kernel<<<divide_up(blocks * mx_block / 2, threads), threads, 0, stream>>>(input, out);
  check_cuda(cudaGetLastError(), "dequantizing");
}

}  // namespace perclock::internal
