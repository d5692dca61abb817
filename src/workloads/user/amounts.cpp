#include "workloads/user/amounts.hpp"

#include <cmath>

#include "core/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

void check_amount(const char* what, std::optional<double> amount, double least, double most) {
  if (!amount || (*amount >= least && *amount <= most)) return;
  throw InputError(formatted("{}={:g}: expected from {:g} to {:g}", what, *amount, least, most));
}

}  // namespace

void check_amounts(const Amounts& amounts) {
  check_amount("flops", amounts.flops, 1, 1e30);
  check_amount("bytes", amounts.bytes, 1, 1e15);
  check_amount("units", amounts.units, 1e-9, 1e30);
  if (amounts.accumulate && !amounts.dtype) throw InputError("accumulate needs a dtype beside it");
}

void describe_amounts(const Amounts& amounts, Description& description) {
  description.flops = amounts.flops;
  description.units = amounts.units;
  if (amounts.bytes) description.bytes = std::llround(*amounts.bytes);
  if (amounts.dtype) {
    description.arithmetic = {*amounts.dtype,
                              amounts.accumulate.value_or(usual_accumulator(*amounts.dtype))};
  }
}

}  // namespace perclock::internal
