#include "formats/mxfp4.hpp"

#include <algorithm>
#include <cstring>

#include "base/format.hpp"
#include "base/parallel.hpp"
#include "formats/e2m1_codes.hpp"

namespace perclock::internal {

std::size_t check_dequantize(const mxfp4::Quantized& input, const void* values) {
  const std::size_t blocks = mxfp4_grid(input.rows, input.columns).blocks();
  if (blocks > 0 && (input.codes == nullptr || input.scales == nullptr || values == nullptr))
    throw InputError("the values, codes and scales each need memory, and one is null");
  return blocks;
}

std::size_t check_quantize(const Matrix& input, const mxfp4::Quantized& out) {
  if (input.rows != out.rows || input.columns != out.columns) {
    throw InputError(formatted("the input is {}x{}, and the output {}x{}", input.rows,
                               input.columns, out.rows, out.columns));
  }
  return check_dequantize(out, input.data);
}

void quantize_mxfp4(const Matrix& input, const mxfp4::Quantized& out,
                    mxfp4::BlockScales block_scales) {
  const std::size_t blocks = check_quantize(input, out);
  const std::size_t columns = input.columns / mx_block;
  constexpr std::size_t run = 512;
  in_parallel(divide_up(blocks, run), blocks * mx_block, [&](std::size_t job) {
    for (std::size_t block = job * run; block < std::min((job + 1) * run, blocks); ++block) {
      MxValues values;
      read_floats(input, block / columns, block % columns * mx_block, {values.data(), mx_block});
      const Mxfp4Block encoded = encode_mxfp4(values, block_scales);
      std::memcpy(out.codes + block * sizeof encoded.codes, &encoded.codes, sizeof encoded.codes);
      out.scales[block] = encoded.scale;
    }
  });
}

void dequantize_mxfp4(const mxfp4::Quantized& input, float* out) {
  const std::size_t blocks = check_dequantize(input, out);
  for (std::size_t block = 0; block < blocks; ++block) {
    unpack_e2m1(input.codes + block * (mx_block / 2), decode_e8m0(input.scales[block]),
                {out + block * mx_block, mx_block});
  }
}

}  // namespace perclock::internal
