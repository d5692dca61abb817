#pragma once

// A layer of experts on the GPU, with a reference in FP64 that shares no code with the kernels.

#include "formats/lossless/layout.hpp"
#include "perclock/moe.hpp"
#include "support/linear_case.hpp"

namespace perclock::internal {

struct ExpertsSizes {
  int experts = 4;
  int hidden = 96;
  int intermediate = 64;
  bool is_mx = false;
  moe::Activation activation = moe::Activation::silu;
  bool has_biases = false;
  bool interleaved = false;
  std::optional<lossless::Kind> lossless_kind = {};  ///< in place of FP4
};

struct RoutedTokens {
  int top_k = 1;
  DType type = DType::bf16;
  std::vector<std::int64_t> ids;
  std::vector<double> x = {};  ///< rounded to the type
  std::vector<float> weights = {};

  std::int64_t count() const { return std::ssize(ids) / top_k; }
};

/// Random weights, with a global scale for each half of each expert.
class ExpertsCase {
 public:
  ExpertsCase(const ExpertsSizes& sizes, std::mt19937& random);

  /// Gives them random values and weights.
  RoutedTokens tokens(std::vector<std::int64_t> ids, int top_k, DType type,
                      std::mt19937& random) const;

  /// The output's bits. The workspace and the gaps between the rows of x hold NaNs.
  std::vector<std::uint16_t> run(const RoutedTokens& tokens, const std::string& variant) const;

  /// The first output outside the bound in docs/reference/experts.md. Empty if there is none.
  std::string first_wrong(const RoutedTokens& tokens, const std::vector<std::uint16_t>& bits) const;

 private:
  struct Matrix {
    std::vector<double> values;
    std::vector<float> biases;
  };
  struct Bounded {
    double value = 0;
    double error = 0;
  };

  moe::Prepared draw_fp4(const moe::PrepareOptions& options, std::mt19937& random);
  moe::Prepared draw_lossless(lossless::Kind kind, const moe::PrepareOptions& options,
                              std::mt19937& random);
  int rows_of(int side) const;
  int columns_of(int side) const { return side == 0 ? sizes_.hidden : sizes_.intermediate; }
  Matrix& matrix_at(int index) { return (index % 2 == 0 ? gate_up_ : down_).at(index / 2); }

  static std::vector<Bounded> product(const Matrix& matrix, const std::vector<Bounded>& x);
  Bounded activated(const std::vector<Bounded>& sums, int column) const;
  std::vector<Bounded> output_of(const RoutedTokens& tokens, std::int64_t token) const;

  ExpertsSizes sizes_;
  std::vector<Matrix> gate_up_;
  std::vector<Matrix> down_;
  std::unique_ptr<moe::Prepared> prepared_;
};

}  // namespace perclock::internal
