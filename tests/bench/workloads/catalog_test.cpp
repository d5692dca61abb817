#include "bench/workloads/catalog.hpp"

#include "base/text.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

std::string spelt_out(const std::string& text) {
  return joined(read_recipe(text, DeviceKind::cuda).terms, ",");
}

std::vector<std::string> names_of(const std::vector<std::string>& texts) {
  std::vector<Recipe> recipes;
  for (const std::string& text : texts) recipes.push_back(read_recipe(text, DeviceKind::cuda));
  return case_names(recipes);
}

TEST(Recipe, SpellsOutItsDefaultsAndForgivesCaseAndSpaces) {
  EXPECT_EQ(
      spelt_out("gemm"),
      "gemm,dtype=bf16,shape=8192x8192x8192,layout=nt,operands=normal,algo=0,workspace=32MiB");
  EXPECT_EQ(spelt_out(" GEMM, DType = F16 ,shape=1X2X3,operands=Sign,b=zeros:90%,accumulate=f16,"),
            "gemm,dtype=f16,accumulate=f16,shape=1x2x3,layout=nt,a=sign,b=zeros:0.9,algo=0,"
            "workspace=32MiB");
}

TEST(Recipe, ReadsItsOwnSpellingBack) {
  for (const char* text :
       {"gemm,a=codes", "read,bytes=48", "copy,bytes=3MiB,dtype=int8", "spin",
        "gemm,algo=id66:tile248:stages35:splitk-2:reduction0:swizzle0:custom7:inner0:cluster5"}) {
    EXPECT_EQ(spelt_out(spelt_out(text)), spelt_out(text));
  }
}

TEST(Recipe, NamesTheInputTheCauseAndTheWayOut) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"gem", "unknown workload \"gem\"; did you mean gemm?"},
           {"gemm,shpae=4", "unknown gemm key \"shpae\"; did you mean shape?"},
           {"gemm,dtype=fp16", "dtype=fp16: unknown type \"fp16\"; did you mean f16?"},
           {"gemm,dtype=int32", "unknown type"},
           {"gemm,a=nromal", "a=nromal: unknown operand kind \"nromal\"; did you mean normal?"},
           {"gemm,shape=4x0x4", "shape=4x0x4: expected a whole number from 1 to 2147483647"},
           {"gemm,shape=-4", "from 1 to 2147483647"},
           {"gemm,shape=99999999999999999999", "from 1 to 2147483647"},
           {"gemm,shape=2000000000", "the shape overflows"},
           {"gemm,shape=4x4", "expected MxNxK"},
           {"gemm,shape=4,shape=8", "shape= is given twice"},
           {"gemm,shape", "expected key=value"},
           {"shape=4", "starts with its kind"},
           {"gemm,operands=zeros:90", "from 0 to 1"},
           {"gemm,operands=normal:2", "only zeros takes a value"},
           {"gemm,dtype=int8,operands=denormal", "int8 has no denormal values"},
           {"gemm,accumulate=f16", "bf16 accumulates in f32"},
           {"gemm,algo=best", "from 0 to 63, or a configuration"},
           {"gemm,algo=id66:tile2", "of the form idN:tileN:"},
           {"read,bytes=1000", "nearest: 992 or 1008"},
           {"spin,steps=0", "from 1 to 1000000000"},
           {"spin,name=" + std::string(5000, 'x'), "at most 4096 bytes"},
       }) {
    EXPECT_THAT(error_of([&] { spelt_out(text); }), HasSubstr(message));
  }
}

TEST(Recipe, RefusesOnTheHostWhatNeedsAGpu) {
  for (const char* text : {"gemm,dtype=bf16", "gemm,algo=1", "gemm,workspace=1MB"}) {
    EXPECT_THAT(error_of([&] { read_recipe(text, DeviceKind::host); }), HasSubstr("needs a GPU"));
  }
}

TEST(Recipe, AnyTextGivesARecipeOrAnInputError) {
  expect_property([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(
        rc::gen::element<std::string>(",", "=", ":", "x", "-", "0", "7", "1e99",
                                      ",shape=", ",algo=", ",a=", "zeros", "id", "\xff"));
    const std::string text = "gemm," + joined(pieces, "");
    RC_ASSERT(!error_of([&] { spelt_out(text); }).empty());
  });
}

TEST(CaseNames, SayWhatSetsEachCaseApart) {
  EXPECT_THAT(names_of({"gemm", "gemm,algo=1"}), ElementsAre("algo=0", "algo=1"));
  EXPECT_THAT(names_of({"gemm", "gemm", "gemm,name=mine"}), ElementsAre("gemm", "gemm #2", "mine"));
  EXPECT_THAT(names_of({"read", "copy", "copy,bytes=16"}),
              ElementsAre("read", "copy,bytes=1GB", "copy,bytes=16"));
  EXPECT_THAT(names_of({"spin", "spin,name=spin"}), ElementsAre("spin #2", "spin"));
  EXPECT_THAT(error_of([] { names_of({"spin,name=x", "read,name=x"}); }), HasSubstr("two cases"));
}

}  // namespace
}  // namespace perclock::internal
