#include "perclock/nvfp4.hpp"

#include <bit>
#include <cmath>
#include <random>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/nvfp4/encode.hpp"
#include "support/format_fixtures.hpp"
#include "support/real_devices.hpp"

namespace perclock::internal {
namespace {

struct Input {
  Bytes bytes;
  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride = columns;
  std::int64_t first = 0;
};

struct Output {
  Bytes codes;
  Bytes scales;
  float global_scale;
  bool operator==(const Output&) const = default;
};

template <class T>
Input input_of(const std::vector<T>& values, DType dtype, std::int64_t columns) {
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(values.data());
  return {{bytes, bytes + values.size() * sizeof(T)}, dtype, std::ssize(values) / columns, columns};
}

// An input and poisoned outputs, in one device's memory.
class Staged {
 public:
  Staged(DeviceKind device, const Input& input, ScaleLayout layout = ScaleLayout::rows)
      : device_(device),
        code_bytes_(nvfp4::code_bytes(input.rows, input.columns)),
        scale_bytes_(nvfp4::scale_bytes(input.rows, input.columns, layout)),
        input_(device, input.bytes.size(), 1),
        outputs_(device, std::max({code_bytes_, scale_bytes_, sizeof(float)}) + 1, 3),
        array_{input_.data(0) + input.first * bytes_of(input.dtype),
               input.dtype,
               {input.rows, input.columns},
               {input.row_stride, 1}},
        view_{input.rows,
              input.columns,
              reinterpret_cast<std::uint8_t*>(outputs_.data(0)),
              reinterpret_cast<std::uint8_t*>(outputs_.data(1)),
              reinterpret_cast<float*>(outputs_.data(2)),
              layout} {
    load(input.bytes);
  }

  void load(const Bytes& bytes) {
    move_bytes(device_, input_.data(0), bytes.data(), bytes.size());
    outputs_.poison();
  }

  Staged& quantize(const nvfp4::GlobalScale& global_scale = {}, Stream stream = nullptr) {
    if (device_ == DeviceKind::cuda) {
      nvfp4::quantize(array_, view_, stream, global_scale);
    } else {
      nvfp4::quantize_on_host(array_, view_, global_scale);
    }
    return *this;
  }

  Output output() const {
    EXPECT_EQ(outputs_.read_as<std::uint8_t>(0, code_bytes_, 1)[0], 0xFF);
    EXPECT_EQ(outputs_.read_as<std::uint8_t>(1, scale_bytes_, 1)[0], 0xFF);
    return {outputs_.read_as<std::uint8_t>(0, 0, code_bytes_),
            outputs_.read_as<std::uint8_t>(1, 0, scale_bytes_),
            outputs_.read_as<float>(2, 0, 1)[0]};
  }

  std::vector<float> dequantized() const {
    const Buffer values(device_, code_bytes_ * 2 * sizeof(float), 1);
    auto* const out = reinterpret_cast<float*>(values.data(0));
    if (device_ == DeviceKind::cuda) {
      nvfp4::dequantize(view_, out, nullptr);
    } else {
      nvfp4::dequantize_on_host(view_, out);
    }
    return values.read_as<float>(0, 0, code_bytes_ * 2);
  }

  nvfp4::Quantized& view() { return view_; }

 private:
  DeviceKind device_;
  std::size_t code_bytes_;
  std::size_t scale_bytes_;
  Buffer input_;
  Buffer outputs_;
  Array array_;
  nvfp4::Quantized view_;
};

std::vector<float> normal_values(std::size_t count, unsigned seed = 1) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

Input rounded_to(DType dtype, const std::vector<float>& values, std::int64_t columns) {
  if (dtype == DType::f32) return input_of(values, dtype, columns);
  std::vector<std::uint16_t> bits;
  for (const float value : values) bits.push_back(encode(dtype, value));
  return input_of(bits, dtype, columns);
}

// Each pattern leads a block, and follows in 15 others whose leaders are up to 64 times its size.
std::vector<std::uint16_t> every_pattern(DType dtype) {
  const unsigned step = (1U << static_cast<unsigned>(format_of(dtype).mantissa_bits)) * 2 / 5;
  std::vector<std::uint16_t> bits;
  for (unsigned leader = 0; leader < 65536; ++leader) {
    for (unsigned i = 0; i < 16; ++i) bits.push_back((leader - i * step) ^ (i << 15U));
  }
  return bits;
}

constexpr std::array several_scales{1.0F,   0.3F,   1 / 2688.0F, 7.3e-12F,
                                    1.9e9F, 1e-30F, 3e33F,       1e-44F};

class Nvfp4 : public OnDevice {
 protected:
  DeviceKind kind() const { return device_->info().kind; }
};
INSTANTIATE_TEST_SUITE_P(Real, Nvfp4, testing::Values("host", "cuda"), device_label);

TEST_P(Nvfp4, GivesModelOptsBytes) {
  const FormatFixture modelopt("quantizer");
  for (const std::string name : {"real_bf16", "real_f16", "real_f32", "ties", "zeros", "tiny",
                                 "given_small", "given_large", "given_ties"}) {
    SCOPED_TRACE(name);
    const StoredTensor& input = modelopt.at(name + ".input");
    const Output expected{modelopt.bytes(name + ".codes"), modelopt.bytes(name + ".scales"),
                          modelopt.floats(name + ".global_scale")[0]};
    Staged staged(kind(), {read_bytes(input), parse_name<DType>("type", input.dtype),
                           static_cast<std::int64_t>(input.shape[0]),
                           static_cast<std::int64_t>(input.shape[1])});
    staged.quantize(name.starts_with("given") ? expected.global_scale : nvfp4::GlobalScale());
    EXPECT_EQ(staged.output(), expected);
    if (name == "real_bf16") {
      EXPECT_EQ(staged.dequantized(), modelopt.floats(name + ".decoded"));
    }
  }
}

TEST_P(Nvfp4, GivesATensorOfZerosTheScalesOne) {
  EXPECT_EQ(Staged(kind(), input_of(std::vector(32, 0.0F), DType::f32, 16)).quantize().output(),
            (Output{Bytes(16), {0x38, 0x38}, 1}));
  EXPECT_EQ(Staged(kind(), {Bytes(4), DType::f32, 0, 16}).quantize().output(), (Output{{}, {}, 1}));
}

TEST_P(Nvfp4, MarksABlockThatIsNotFiniteAndScalesByTheFiniteValues) {
  std::vector<float> values(64, 1);
  values[3] = NAN;
  values[4] = -5376;
  values[31] = -INFINITY;
  values[32] = 12;
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    Staged staged(kind(), rounded_to(dtype, values, 64));
    EXPECT_THAT(staged.quantize().output().scales, ElementsAre(0x7F, 0x7F, 0x38, 0x1B));
    EXPECT_EQ(staged.output().global_scale, 2);
    EXPECT_TRUE(std::isnan(staged.dequantized()[0]));
    EXPECT_EQ(staged.dequantized()[32], 12);
  }
}

TEST_P(Nvfp4, DecodesEveryScaleWithEveryCodeExactlyUnderAScaleForEachRow) {
  Staged staged(kind(), input_of(std::vector(std::size_t{127} * 16, 0.0F), DType::f32, 16));
  Bytes codes;
  Bytes scales;
  std::vector<float> global_scales;
  std::vector<float> expected;
  for (int scale = 0; scale < 127; ++scale) {
    codes.insert(codes.end(), {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE});
    scales.push_back(scale);
    global_scales.push_back(std::ldexp(1.0F, scale % 3));
    const double size = scale < 8 ? scale / 512.0 : std::ldexp(8 + scale % 8, scale / 8 - 10);
    for (const double sign : {1, -1}) {
      for (const double code : {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0})
        expected.push_back(static_cast<float>(sign * code * size * global_scales.back()));
    }
  }
  nvfp4::Quantized& view = staged.view();
  view.global_scale_per_row = true;
  move_bytes(kind(), view.codes, codes.data(), codes.size());
  move_bytes(kind(), view.scales, scales.data(), scales.size());
  move_bytes(kind(), view.global_scale, global_scales.data(), sizeof(float) * global_scales.size());
  EXPECT_EQ(staged.dequantized(), expected);
}

TEST_P(Nvfp4, TilesItsScalesAsTorchaoDoesAndWritesAllThePadding) {
  const FormatFixture torchao("quantizer");
  Bytes rows = torchao.bytes("tiled.rows");
  Bytes tiles = torchao.bytes("tiled.tiles");
  const auto as_scale = [](std::uint8_t byte) { return byte == 0 ? 0 : byte % 126 + 1; };
  std::ranges::transform(tiles, tiles.begin(), as_scale);
  std::vector<float> values;
  for (const std::uint8_t byte : rows)
    values.insert(values.end(), 16, 6 * static_cast<float>(decode(DType::e4m3, as_scale(byte))));
  Staged staged(kind(), input_of(values, DType::f32, 80), ScaleLayout::tiles_128x4);
  EXPECT_EQ(staged.quantize(1.0F).output().scales, tiles);
  EXPECT_EQ(staged.dequantized(), values);
}

TEST_P(Nvfp4, ReadsOddStridedAndUnalignedRowsAsTheCpuReadsACopyOfThem) {
  const std::vector<float> values = normal_values(60'000);
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    for (const auto& [rows, columns, stride, first] :
         std::vector<std::array<int, 4>>{{1, 16, 16, 0},
                                         {3, 80, 96, 8},
                                         {129, 48, 51, 0},
                                         {128, 64, 64, 1},
                                         {257, 208, 208, 0},
                                         {7, 32, -40, 240},
                                         {5, 32, 0, 0}}) {
      SCOPED_TRACE(formatted("{} {}x{}", name_of(dtype), rows, columns));
      std::vector<float> copy;
      for (int row = 0; row < rows; ++row)
        std::copy_n(&values[first + row * stride], columns, std::back_inserter(copy));
      const Input view{rounded_to(dtype, values, 1).bytes, dtype, rows, columns, stride, first};
      for (const ScaleLayout layout : {ScaleLayout::rows, ScaleLayout::tiles_128x4}) {
        Staged plain(DeviceKind::host, rounded_to(dtype, copy, columns), layout);
        Staged strided(kind(), view, layout);
        EXPECT_EQ(strided.quantize().output(), plain.quantize().output());
        EXPECT_EQ(strided.dequantized(), plain.dequantized());
      }
    }
  }
}

TEST_P(Nvfp4, GivesBf16TheBytesOfFp16WhereThatHoldsItExactly) {
  std::vector<float> values;
  for (const std::uint16_t bits : every_pattern(DType::bf16)) {
    const double value = decode(DType::bf16, bits);
    if (std::isfinite(value) && decode(DType::f16, encode(DType::f16, value)) == value)
      values.push_back(static_cast<float>(value));
  }
  ASSERT_GT(values.size(), 100'000U);
  for (const nvfp4::GlobalScale scale : {nvfp4::GlobalScale(), {0.3F}, {1 / 2688.0F}}) {
    EXPECT_EQ(Staged(kind(), rounded_to(DType::bf16, values, 64)).quantize(scale).output(),
              Staged(kind(), rounded_to(DType::f16, values, 64)).quantize(scale).output());
  }
}

TEST_P(Nvfp4, WorkloadChecksItsOutput) {
  for (const char* const text : {"quantize,shape=1x16", "quantize,shape=3x80,scale_layout=128x4",
                                 "quantize,shape=64,dtype=f32,global_scale=0.01,operands=codes"}) {
    const auto workload = build(text);
    EXPECT_EQ(run_once(*workload).wrong, 0) << text;
    workload->poison_outputs();
    const Check poisoned = workload->check_outputs(0);
    EXPECT_EQ(poisoned.wrong, poisoned.elements) << text;
  }
}

class Nvfp4Kernel : public Nvfp4 {};
INSTANTIATE_TEST_SUITE_P(Real, Nvfp4Kernel, testing::Values("cuda"), device_label);

TEST_P(Nvfp4Kernel, GivesTheCpusBytesForEveryBitPattern) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Input input = input_of(every_pattern(dtype), dtype, 1024);
    Staged gpu(DeviceKind::cuda, input);
    Staged cpu(DeviceKind::host, input);
    EXPECT_EQ(gpu.quantize().output(), cpu.quantize().output());
    for (const float scale : several_scales)
      EXPECT_EQ(gpu.quantize(scale).output(), cpu.quantize(scale).output()) << scale;
  }
}

TEST_P(Nvfp4Kernel, IsOneLaunchWithAGivenScaleAndFollowsItsInputInAGraph) {
  const Input later = rounded_to(DType::bf16, normal_values(4096, 2), 1024);
  Staged gpu(DeviceKind::cuda, rounded_to(DType::bf16, normal_values(4096), 1024),
             ScaleLayout::tiles_128x4);
  const CudaStream stream = create_stream();
  EXPECT_EQ(count_nodes(capture_graph(stream.get(), [&] { gpu.quantize(0.5F, stream.get()); })),
            1U);

  const Buffer values(DeviceKind::cuda, 4096 * sizeof(float), 1);
  const auto both = [&] {
    gpu.quantize({}, stream.get());
    nvfp4::dequantize(gpu.view(), reinterpret_cast<float*>(values.data(0)), stream.get());
  };
  const CudaGraph graph = upload_graph(capture_graph(stream.get(), both), stream.get());
  gpu.load(later.bytes);
  check_cuda(cudaGraphLaunch(graph.get(), stream.get()), "replaying");
  Staged cpu(DeviceKind::host, later, ScaleLayout::tiles_128x4);
  EXPECT_EQ(gpu.output(), cpu.quantize().output());
  EXPECT_EQ(values.read_as<float>(0, 0, 4096), cpu.dequantized());
}

TEST_P(Nvfp4Kernel, TakesAScaleOnTheGpuAndMarksEveryBlockIfThatIsUnsound) {
  const Input input = rounded_to(DType::f16, normal_values(64), 32);
  const Buffer place(DeviceKind::cuda, sizeof(float), 1);
  const auto under = [&](float scale) {
    move_bytes(DeviceKind::cuda, place.data(0), &scale, sizeof scale);
    return Staged(kind(), input).quantize(reinterpret_cast<const float*>(place.data(0))).output();
  };
  EXPECT_EQ(under(0.3F), Staged(DeviceKind::host, input).quantize(0.3F).output());
  for (const float scale : {0.0F, -1.0F, INFINITY, NAN})
    EXPECT_THAT(under(scale).scales, Each(0x7F));
}

// The kernel's arithmetic, run on the CPU.
template <class Type>
Output by_the_kernels_rule(const Input& input, float global_scale) {
  Output output{{}, {}, global_scale};
  const Matrix matrix{input.bytes.data(), input.dtype};
  for (std::int64_t first = 0; first < input.rows * input.columns; first += 16) {
    BlockValues values;
    read_floats(matrix, 0, first, {values.data(), values.size()});
    const AbsMax extent = abs_max_of({values.data(), values.size()});
    const EncodedBlock block =
        encode_block<Type>(values, extent.is_finite ? extent.largest : NAN, global_scale);
    std::ranges::copy(std::bit_cast<std::array<std::uint8_t, 8>>(block.codes),
                      std::back_inserter(output.codes));
    output.scales.push_back(block.scale);
  }
  return output;
}

TEST(Nvfp4Rule, TheKernelsShortCutRoundsAsADivisionDoes) {
  const Input input = input_of(every_pattern(DType::bf16), DType::bf16, 1024);
  Staged cpu(DeviceKind::host, input);
  for (const float scale : several_scales)
    EXPECT_EQ(by_the_kernels_rule<__nv_bfloat16>(input, scale), cpu.quantize(scale).output())
        << scale;

  const FormatFixture modelopt("quantizer");
  for (const std::string name : {"ties", "given_ties", "tiny"}) {
    const Bytes bytes = modelopt.bytes(name + ".input");
    EXPECT_EQ(by_the_kernels_rule<float>({bytes, DType::f32, 1, std::ssize(bytes) / 4},
                                         modelopt.floats(name + ".global_scale")[0])
                  .codes,
              modelopt.bytes(name + ".codes"));
  }
}

TEST(Nvfp4Rule, RefusesWhatItCannotQuantize) {
  EXPECT_THAT(error_of([] { nvfp4::code_bytes(4096, 232); }),
              HasSubstr("NVFP4 needs K to be a multiple of 16 (nearest: 224 or 240)"));
  EXPECT_THAT(error_of([] { nvfp4::scale_bytes(1LL << 40U, 1LL << 40U); }), HasSubstr("at most"));
  EXPECT_THAT(
      error_of([] { Staged(DeviceKind::host, {Bytes(16), DType::int8, 1, 16}).quantize(); }),
      HasSubstr("the input is int8"));
  Staged staged(DeviceKind::host, {Bytes(64), DType::f32, 1, 16});
  for (const float scale : {0.0F, -1.0F, INFINITY, NAN})
    EXPECT_THAT(error_of([&] { staged.quantize(scale); }), HasSubstr("positive, finite"));
  staged.view().rows = 2;
  EXPECT_THAT(error_of([&] { staged.quantize(); }), HasSubstr("is 1x16, and the output 2x16"));
}

}  // namespace
}  // namespace perclock::internal
