#include "kernels/gemm/expansion.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "kernels/gemm/finish.hpp"

namespace perclock::internal {

Expansion plan_expansion(int m, int n, int k, bool needs_finish, Room& room) {
  constexpr std::size_t most_bytes = std::size_t{512} << 20U;
  const std::size_t weight_bytes = sizeof(std::uint16_t) * k;
  const std::size_t sum_bytes = needs_finish ? sizeof(float) * m : 0;
  const std::size_t parts = divide_up((weight_bytes + sum_bytes) * n, most_bytes);
  const int rows = std::min(static_cast<int>(round_up(divide_up(n, parts), 256)), n);
  return {rows,
          needs_finish,
          room.take(weight_bytes * rows),
          room.take(sum_bytes * rows),
          room.take(library_workspace_bytes),
          room.take(2 * sizeof(float))};
}

void run_expanded(const ProductOf<Expanded>& product, const Expansion& plan, const Expand& expand,
                  cublasLtHandle_t library, std::byte* workspace, Stream stream) {
  const Expanded& all = product.weights;
  auto* const sums = reinterpret_cast<float*>(workspace + plan.sums);
  float* factors = nullptr;
  if (!plan.needs_finish && product.column_scales != nullptr) {  // all alike, but not on the host
    factors = reinterpret_cast<float*>(workspace + plan.factors);
    launch_factors(product.column_scales, nullptr, all.divisor(), factors, stream);
  }
  for (int row = 0; row < all.rows; row += plan.rows) {
    const int rows = std::min(plan.rows, all.rows - row);
    expand(row, rows, workspace + plan.weights);
    DenseProduct dense{.type = product.x_type,
                       .y_type = DType::f32,
                       .m = product.tokens,
                       .n = rows,
                       .k = all.columns,
                       .x = product.x,
                       .x_stride = product.x_stride,
                       .weights = workspace + plan.weights,
                       .y = sums,
                       .y_stride = rows,
                       .workspace = workspace + plan.library};
    if (!plan.needs_finish) {
      dense.factor = product.global_scale * all.divisor();
      dense.factors = factors;
      dense.y_type = product.y_type;
      dense.y = static_cast<std::uint16_t*>(product.y) + row;
      dense.y_stride = all.rows;
    }
    launch_dense(library, dense, stream);
    if (plan.needs_finish) launch_finish(product, sums, row, rows, stream);
  }
}

}  // namespace perclock::internal
