#include <array>
#include <cstdint>
#include <iostream>
#include <perclock/nvfp4.hpp>

int main() try {
  // Every value is on the grid of E2M1, and the largest is 6, so none is rounded.
  std::array<float, 16> values{6, -4, 3, 2, 1.5, 1, 0.5};
  std::array<std::uint8_t, 8> codes{};
  std::uint8_t scale = 0;
  float global_scale = 0;
  const perclock::nvfp4::Quantized quantized{1, 16, codes.data(), &scale, &global_scale};
  perclock::nvfp4::quantize_on_host({values.data(), perclock::DType::f32, {1, 16}}, quantized,
                                    1.0F);
  std::array<float, 16> back{};
  perclock::nvfp4::dequantize_on_host(quantized, back.data());
  return back == values ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
