#include <cstring>
#include <numeric>

#include "bench/workloads/gemm/checked_gemm.hpp"
#include "support/real_devices.hpp"

namespace perclock::internal {
namespace {

class Workloads : public OnDevice {
 protected:
  void expect_right(const std::string& text) const {
    const auto workload = build(text);
    workload->poison_outputs();
    EXPECT_GT(workload->check_outputs(0).wrong, 0) << text << " passes without having run";
    const Check check = run_once(*workload);
    EXPECT_GT(check.elements, 0) << text;
    EXPECT_EQ(check.wrong, 0) << text << ": " << check.first_wrong.value_or("");
  }

  std::vector<std::string> gemm_types() const {
    if (!on_gpu()) return {"f32", "f64"};
    std::vector<std::string> types{"bf16", "f16", "f16,accumulate=f16", "tf32", "f32",
                                   "f64",  "int8"};
    if (*device_->info().compute_capability >= 89) types.emplace_back("e4m3");
    return types;
  }
};
INSTANTIATE_TEST_SUITE_P(Real, Workloads, testing::Values("host", "cuda"), device_label);

TEST_P(Workloads, GemmIsRightForEveryTypeAndOperandKind) {
  for (const std::string& type : gemm_types()) {
    for (const std::string kind : {"normal", "uniform", "sign", "integers", "codes", "constant",
                                   "zeros", "zeros:0.9", "denormal"}) {
      if (type == "int8" && kind == "denormal") continue;
      for (const char* shape : {"16x16x16", "48x80x1024", on_gpu() ? "512x256x16384" : "1x1x1"}) {
        expect_right("gemm,shape=" + std::string(shape) + ",dtype=" + type + ",operands=" + kind);
        expect_right("gemm,shape=" + std::string(shape) + ",dtype=" + type + ",b=" + kind);
      }
    }
  }
}

TEST_P(Workloads, GemmIsRightInEveryLayoutAtRaggedShapes) {
  for (const std::string layout : {"nn", "nt", "tn", "tt"}) {
    for (const char* shape : {"1x1x1", "1x37x5", "33x1x70001", "67x129x31"}) {
      expect_right("gemm,layout=" + layout + ",shape=" + shape);
    }
  }
}

TEST_P(Workloads, GroupedIsRightWithEqualAndGivenRows) {
  for (const std::string& type : gemm_types()) {
    for (const char* rows : {"groups=1", "groups=40", "rows=1:0:300:17", "rows=0:0:5"}) {
      expect_right("grouped,shape=48x256x256,dtype=" + type + "," + rows);
    }
  }
  expect_right("grouped,shape=48x256x512,layout=nn,rows=7:33");
  if (!on_gpu()) return;
  for (const std::string type : {"bf16", "f16", "tf32", "f32", "f64"}) {
    for (const char* layout : {"nt", "nn"})
      expect_right("grouped,variant=single,shape=1x256x512,rows=1:0:300:17,dtype=" + type +
                   ",layout=" + layout);
  }
}

TEST_P(Workloads, GroupedCountsTheWorkAndTheWeightsOfEveryGroup) {
  const auto grouped = build("grouped,dtype=f32,shape=1x64x128,rows=10:20:30");
  const Description& work = grouped->description();
  EXPECT_EQ(work.flops, 2.0 * 60 * 64 * 128);
  EXPECT_EQ(work.bytes, 4U * (60 * 128 + 3 * 64 * 128 + 60 * 64));
}

TEST_P(Workloads, ReadCopyAndSpinAreRight) {
  for (const char* text : {"read,bytes=16", "read,bytes=32784", "read,bytes=40MB,dtype=f64",
                           "copy,bytes=16", "copy,bytes=32784", "copy,bytes=5MB,operands=zeros",
                           "spin,steps=1", "spin,steps=1000003"}) {
    expect_right(text);
  }
}

TEST_P(Workloads, EveryCopyHoldsTheOperandsAndHasItsOwnOutput) {
  const auto gemm = build("gemm,dtype=f32,shape=160", {.cache = Cache::cold});
  const int last = gemm->description().copies - 1;
  ASSERT_GT(last, 0);
  device_->run_once(*gemm, 0);
  const Launch launch = on_gpu() ? Launch::graph : Launch::direct;
  gemm->poison_outputs();
  device_->prepare({.workload = gemm.get(), .launch = launch, .first_copy = last})();
  device_->collect();
  EXPECT_EQ(gemm->check_outputs(last).wrong, 0);
  EXPECT_EQ(gemm->check_outputs(0).wrong, 256);
}

TEST_P(Workloads, EqualCasesShareTheirBuffersAndStillEachGetChecked) {
  BufferPool pool(device_->info(), {});
  const Recipe recipe = read_recipe("copy,bytes=1MB", device_->info().kind);
  const auto first = build_workload(recipe, pool);
  const auto second = build_workload(recipe, pool);
  EXPECT_EQ(run_once(*first).wrong, 0);
  EXPECT_EQ(second->check_outputs(0).wrong, 0);
  second->poison_outputs();
  EXPECT_GT(first->check_outputs(0).wrong, 0);
}

TEST_P(Workloads, GemmCountsItsWork) {
  const Description gemm = build("gemm,dtype=f64,shape=2x3x5")->description();
  EXPECT_EQ(gemm.flops, 60);
  EXPECT_EQ(gemm.bytes, 8U * (10 + 15 + 6));
}

TEST_P(Workloads, TooLittleMemoryIsOneLineThatNamesTheNeed) {
  EXPECT_THAT(error_of<DeviceError>([&] { build("gemm,dtype=f32,shape=1000000"); }),
              AllOf(HasSubstr("shape=1000000x1000000x1000000"),
                    HasSubstr("too little memory: it needs 12.0 TB")));
}

class CublasLt : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(Real, CublasLt, testing::Values("cuda"), device_label);

TEST_P(CublasLt, AcceptsBackTheConfigurationThatARankStoodFor) {
  for (const std::string problem :
       {"gemm,shape=1024", "gemm,shape=16x64x32768", "gemm,dtype=f32,shape=333"}) {
    for (const std::string rank : {"0", "1"}) {
      const Description ranked = build(problem + ",algo=" + rank)->description();
      const auto again =
          build(problem + ",algo=" + std::get<std::string>(ranked.configuration.at("algo")));
      EXPECT_EQ(again->description().configuration, ranked.configuration);
      EXPECT_EQ(run_once(*again).wrong, 0);
    }
  }
}

TEST_P(CublasLt, AnOverflowOfTheOutputTypeIsNotCalledWrong) {
  for (const std::string dtype : {"int8", "f16"}) {
    const auto gemm = build("gemm,shape=16x16x262144,operands=constant,dtype=" + dtype);
    EXPECT_EQ(run_once(*gemm).first_wrong, std::nullopt);
  }
}

TEST_P(CublasLt, RefusesWhatItCannotRunAsBadInput) {
  EXPECT_THAT(error_of([&] { build("gemm,shape=256,algo=63"); }), HasSubstr("ranks only"));
  EXPECT_THAT(error_of([&] { build("gemm,dtype=e4m3,shape=100"); }), HasSubstr("no algorithm"));
  EXPECT_THAT(error_of([&] {
                build(
                    "gemm,shape=256,algo=id9999:tile1:stages1:splitk1:reduction0:swizzle0:"
                    "custom0:inner0:cluster0");
              }),
              HasSubstr("rejects this configuration"));
}

// A·Bᵀ by the definition, with a planted fault.
class FaultyGemm final : public CheckedGemm {
 public:
  struct Fault {
    std::uint64_t k_dropped = 0;
    float scale = 1;
    bool skips_last_column = false;
  };

  FaultyGemm(BufferPool& pool, Fault fault)
      : CheckedGemm({.shape = {40, 50, 2048}}, pool, {}), fault_(fault) {}

  void launch(Stream /*stream*/, int copy) override {
    const auto [m, n, k] = problem().shape;
    for (std::uint64_t i = 0; i < m; ++i) {
      const std::vector<double> a =
          input(0).values(copy, DType::f32, i * k, 1, k - fault_.k_dropped);
      for (std::uint64_t j = 0; j < n - (fault_.skips_last_column ? 1 : 0); ++j) {
        const std::vector<double> b = input(1).values(copy, DType::f32, j * k, 1, k);
        const auto sum = static_cast<float>(std::inner_product(a.begin(), a.end(), b.begin(), 0.0) *
                                            fault_.scale);
        std::memcpy(output().data(copy) + (i * n + j) * sizeof(sum), &sum, sizeof(sum));
      }
    }
  }

 private:
  Fault fault_;
};

TEST(GemmCheck, CatchesADroppedTermAWrongScaleAndAnUnwrittenEdge) {
  const auto wrong_elements = [](FaultyGemm::Fault fault) {
    BufferPool pool({.kind = DeviceKind::host}, {});
    FaultyGemm gemm(pool, fault);
    gemm.launch(nullptr, 0);
    return gemm.check_outputs(0).wrong;
  };
  EXPECT_EQ(wrong_elements({}), 0);
  EXPECT_GT(wrong_elements({.k_dropped = 1}), 200);
  EXPECT_GT(wrong_elements({.scale = 1.01F}), 200);
  EXPECT_EQ(wrong_elements({.skips_last_column = true}), 16);
}

}  // namespace
}  // namespace perclock::internal
