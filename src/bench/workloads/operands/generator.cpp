#include "bench/workloads/operands/generator.hpp"

#include "base/format.hpp"
#include "base/units.hpp"
#include "formats/scalar.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

bool names_file(std::string_view text) { return lowercase(text).starts_with(file_prefix); }

std::string folded(std::string_view text) {
  return names_file(text) ? std::string(text) : lowercase(text);
}

Generator parse_generator(std::string_view text, DType dtype) {
  if (dtype == DType::e2m1)
    throw InputError("e2m1 is stored only with scales; take its bytes as uint8");
  if (names_file(text))
    return {.file = open_tensor_file(std::string(text.substr(file_prefix.size())))};
  const std::size_t colon = text.find(':');
  Generator generator{parse_name<OperandKind>("operand kind", text.substr(0, colon))};
  if (generator.kind == OperandKind::denormal && is_integer(dtype)) {
    throw InputError(formatted("{} has no denormal values", name_of(dtype)));
  }
  if (colon == std::string_view::npos) return generator;

  if (generator.kind != OperandKind::zeros) {
    throw InputError("only zeros takes a value, as in zeros:0.9; a tensor is file:PATH#TENSOR");
  }
  const std::string_view share = text.substr(colon + 1);
  generator.zero_share = share.ends_with('%') ? parse_percent(share) : parse_number(share);
  if (generator.zero_share < 0 || generator.zero_share > 1) {
    throw InputError("the share of zeros is from 0 to 1, as in zeros:0.9");
  }
  return generator;
}

std::string to_string(const Generator& generator) {
  if (generator.file) return std::string(file_prefix) + generator.file->place;
  if (generator.zero_share == 1) return std::string(name_of(generator.kind));
  return formatted("zeros:{:.15g}", generator.zero_share);
}

std::vector<std::string> operand_terms(const Generator& a, const Generator& b) {
  if (a == b) return {"operands=" + to_string(a)};
  return {"a=" + to_string(a), "b=" + to_string(b)};
}

}  // namespace perclock::internal
