#include <fstream>
#include <nlohmann/json.hpp>

#include "formats/matrix.hpp"
#include "formats/weight_values.hpp"
#include "support/expect.hpp"
#include "support/format_fixtures.hpp"

namespace perclock::internal {
namespace {

std::vector<float> decoded(const std::filesystem::path& path, const std::string& name) {
  return decode_weight(find_weight(Checkpoint(path), name));
}

TEST(Weights, DecodeToExactlyTheValuesThatTheirLibrariesGive) {
  for (const std::string library : {"modelopt", "compressed_tensors"}) {
    for (const char* const name :
         {"model.layers.0.self_attn.k_proj.weight", "model.layers.0.mlp.down_proj.weight"}) {
      EXPECT_EQ(decoded("tests/fixtures/formats/" + library, name),
                FormatFixture(library + "_decoded").floats(name));
    }
  }
  EXPECT_EQ(decoded("tests/fixtures/formats/gpt_oss.safetensors", ""),
            FormatFixture("gpt_oss_decoded").floats("experts.down_proj"));
}

// The libraries' own codes and scales, under the names and shapes of each dialect.
TEST(Weights, OfEveryOtherDialectDecodeToWithinTheirRounding) {
  struct Dialect {
    std::string fixture;
    const char* codes;
    const char* codes_type;
    const char* scales;
    const char* scales_type;
    Extents scales_shape;
  };
  const FormatFixture libraries("mx");
  const std::vector<float> input = libraries.floats("input");
  const std::filesystem::path path =
      testing::TempDir() + "perclock-dialect-" + std::to_string(getpid());
  for (const Dialect& each : std::vector<Dialect>{
           {"fp8_block", "weight", "F8_E4M3", "weight_scale_inv", "F32", {2, 2}},
           {"fp8_block", "weight", "F8_E4M3", "weight_scale", "F32", {2, 1, 2, 1}},
           {"fp8_tensor", "weight", "F8_E4M3", "weight_scale", "F32", {}},
           {"mxfp8", "weight", "F8_E4M3", "weight_scale", "U8", {130, 5}},
           {"mxfp4", "weight", "U8", "weight_scale", "U8", {130, 5}},
           {"mxfp4", "weight_packed", "U8", "weight_scale", "F8_E8M0", {130, 5}}}) {
    const StoredTensor& codes = libraries.at(each.fixture + ".codes");
    Bytes data = read_bytes(codes);
    std::ranges::copy(libraries.bytes(each.fixture + ".scales"), std::back_inserter(data));
    const std::string header = nlohmann::json{
        {each.codes,
         {{"dtype", each.codes_type}, {"shape", codes.shape}, {"data_offsets", {0, codes.bytes}}}},
        {each.scales,
         {{"dtype", each.scales_type},
          {"shape", each.scales_shape},
          {"data_offsets",
           {codes.bytes,
            data.size()}}}}}.dump();
    const std::uint64_t length = header.size();
    std::ofstream(path) << std::string_view(reinterpret_cast<const char*>(&length), sizeof length)
                        << header << std::string(data.begin(), data.end());

    const std::vector<float> values = decoded(path, "weight");
    ASSERT_EQ(values.size(), input.size());
    const bool is_fp4 = each.fixture == "mxfp4";
    for (std::size_t i = 0; i < input.size(); ++i) {
      const float largest = abs_max_of(std::span(input).subspan(i / 32 * 32, 32)).largest;
      ASSERT_NEAR(values[i], input[i],
                  std::abs(input[i]) / (is_fp4 ? 4 : 16) + (is_fp4 ? largest / 12 : 1e-5))
          << each.fixture;
    }
  }
  remove(path);
}

}  // namespace
}  // namespace perclock::internal
