#include <cstring>
#include <nv/target>

// cuRAND's generator is device-only unless told otherwise. One definition serves both devices.
#undef QUALIFIERS
#define QUALIFIERS static __forceinline__ __host__ __device__
#include <curand_philox4x32_x.h>

#include "base/cuda/runtime.hpp"
#include "bench/workloads/operands/fill.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

// In (0, 1).
__host__ __device__ double unit(std::uint32_t bits) { return (bits + 0.5) * 0x1p-32; }

__host__ __device__ std::uint64_t low_bits(std::uint64_t bits, int count) {
  return count == 64 ? bits : bits & ((std::uint64_t{1} << count) - 1);
}

__host__ __device__ std::uint64_t normal(DType dtype, uint4 random) {
  constexpr double two_pi = 6.283185307179586;
  constexpr double largest = 5;  // all but 6 in 10 million
  return encode_scaled(dtype, sqrt(-2 * log(unit(random.x))) * cos(two_pi * unit(random.y)),
                       largest);
}

__host__ __device__ std::uint64_t assemble(DType dtype, std::uint32_t sign, std::uint64_t exponent,
                                           std::uint64_t mantissa) {
  const ScalarFormat format = format_of(dtype);
  return std::uint64_t{sign & 1U} << (format.bits - 1) | exponent << format.mantissa_bits |
         low_bits(mantissa, format.mantissa_bits);
}

// Every bit is random, but for exponents that would overflow a sum, and e4m3's NaN.
__host__ __device__ std::uint64_t code(DType dtype, uint4 random) {
  const std::uint64_t bits = std::uint64_t{random.y} << 32U | random.x;
  if (is_integer(dtype)) return low_bits(bits, format_of(dtype).bits);
  if (dtype == DType::e4m3) return (random.z & 0x80U) | random.x % 0x7FU;
  // 2^-14 to 2^1 with f16's exponent, since its results are f16 too; otherwise 2^-32 to 2^31.
  const std::uint64_t exponent = format_of(dtype).exponent_bits == 5
                                     ? 1 + random.w % 16
                                     : exponent_bias(dtype) - 32 + random.w % 64;
  return assemble(dtype, random.z, exponent, bits);
}

__host__ __device__ std::uint64_t denormal(DType dtype, uint4 random) {
  const std::uint64_t bits = std::uint64_t{random.y} << 32U | random.x;
  const std::uint64_t mantissas = low_bits(~std::uint64_t{0}, format_of(dtype).mantissa_bits);
  return assemble(dtype, random.z, 0, 1 + bits % mantissas);
}

// What a kernel needs of an OperandSource.
struct Draw {
  OperandKind kind;
  double zero_share;
  DType dtype;
  std::uint64_t seed;
  std::uint32_t sequence;
};

__host__ __device__ std::uint64_t element(const Draw& source, std::uint64_t index) {
  const uint4 random = curand_Philox4x32_10(
      {static_cast<unsigned>(index), static_cast<unsigned>(index >> 32U), source.sequence, 0},
      {static_cast<unsigned>(source.seed), static_cast<unsigned>(source.seed >> 32U)});
  const DType dtype = source.dtype;
  switch (source.kind) {
    case OperandKind::normal: return normal(dtype, random);
    case OperandKind::uniform: {
      const double fine = unit(random.x) + (unit(random.y) - 0.5) * 0x1p-32;  // f64 shows the rest
      return encode_scaled(dtype, 2 * fine - 1, 1);
    }
    case OperandKind::sign: return encode_scaled(dtype, random.x % 2 == 0 ? 1 : -1, 1);
    case OperandKind::integers: return encode(dtype, static_cast<int>(random.x % 9) - 4);
    case OperandKind::codes: return code(dtype, random);
    case OperandKind::constant: return encode_scaled(dtype, 1, 1);
    case OperandKind::zeros: return unit(random.z) < source.zero_share ? 0 : normal(dtype, random);
    case OperandKind::denormal: break;
  }
  return denormal(dtype, random);
}

template <class Bits>
__global__ void fill_kernel(Bits* data, Draw source, std::uint64_t first, std::uint64_t end) {
  const std::uint64_t stride = std::uint64_t{gridDim.x} * blockDim.x;
  for (std::uint64_t i = first + std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < end;
       i += stride) {
    data[i] = static_cast<Bits>(element(source, i));
  }
}

template <class Bits>
void fill_as(DeviceKind device, std::byte* data, const OperandSource& operand, std::uint64_t first,
             std::uint64_t end) {
  const Draw source{operand.generator.kind, operand.generator.zero_share, operand.dtype,
                    operand.seed, operand.sequence};
  if (device == DeviceKind::cuda) {
    fill_kernel<<<1024, 256>>>(reinterpret_cast<Bits*>(data), source, first, end);
    check_cuda(cudaGetLastError(), "launching the operand generator");
    wait_for_device("generating operands");
    return;
  }
  for (std::uint64_t i = first; i < end; ++i) {
    const auto bits = static_cast<Bits>(element(source, i));
    std::memcpy(data + i * sizeof(bits), &bits, sizeof(bits));
  }
}

}  // namespace

void fill_operand(DeviceKind device, std::byte* data, const OperandSource& source,
                  std::uint64_t first, std::uint64_t end) {
  switch (bytes_of(source.dtype)) {
    case 1: fill_as<std::uint8_t>(device, data, source, first, end); break;
    case 2: fill_as<std::uint16_t>(device, data, source, first, end); break;
    case 4: fill_as<std::uint32_t>(device, data, source, first, end); break;
    default: fill_as<std::uint64_t>(device, data, source, first, end); break;
  }
}

}  // namespace perclock::internal
