#include "bench/model/kernel_name.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>
#include <utility>
#include <vector>

namespace perclock::internal {
namespace {

std::vector<std::string_view> identifiers_in(std::string_view text) {
  const auto is_letter = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c > 127;
  };
  std::vector<std::string_view> words;
  for (const auto* first = text.begin();;) {
    first = std::find_if(first, text.end(), is_letter);
    if (first == text.end()) return words;
    const auto* const end = std::find_if_not(first, text.end(), is_letter);
    words.emplace_back(std::exchange(first, end), end);
  }
}

// What a word among the template arguments says that the kernel does, or else nothing.
std::string_view operation_in(std::string_view word) {
  constexpr std::array wrappers{"BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor"};
  if (word.starts_with("gpu_") || std::ranges::count(wrappers, word) > 0) return {};
  if (word.starts_with("cutlass_")) return word;
  if (word.starts_with("CUDAFunctor")) return word.substr(word.find('_') + 1);
  for (const std::string_view ending :
       {"_kernel_cuda", "_kernel_impl", "_cuda_kernel", "_kernel", "CUDAKernelImpl", "KernelImpl",
        "Functor", "_functor", "Ops", "Epilogue"}) {
    if (word.ends_with(ending)) return word.substr(0, word.size() - ending.size());
  }
  return {};
}

}  // namespace

std::string short_name(const Kernel& kernel) {
  constexpr std::size_t longest = 60;
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  std::string whole = kernel.name;
  for (auto at = whole.find(anonymous); at != std::string::npos; at = whole.find(anonymous))
    whole.erase(at, anonymous.size());
  constexpr std::string_view conditional = "std::enable_if<";
  if (whole.starts_with(conditional)) whole.erase(0, whole.find("::type ") + 1);

  const std::size_t end = std::min(whole.find_first_of("<("), whole.size());
  const auto path = identifiers_in(std::string_view(whole).substr(0, end));
  std::string name = end == whole.size() || path.empty() ? whole : std::string(path.back());
  if (end < whole.size() && whole[end] == '<') {
    for (const std::string_view word : identifiers_in(std::string_view(whole).substr(end))) {
      const std::string operation(operation_in(word));
      if (operation.empty()) continue;
      name = word.starts_with("cutlass_") ? operation : name + "[" + operation + "]";
      break;
    }
  }
  return name.size() <= longest ? name : name.substr(0, longest) + "…";
}

}  // namespace perclock::internal
