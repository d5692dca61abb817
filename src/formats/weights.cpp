#include "formats/weights.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "formats/layer.hpp"
#include "formats/weight_format.hpp"

namespace perclock::internal {
namespace {

// Those that serve no other tensor.
std::vector<const StoredTensor*> tensors_of_codes(const Checkpoint& checkpoint) {
  std::set<const StoredTensor*> serving;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (is_named_as_companion(tensor.name)) continue;
    for (const std::string& name : companions_of(tensor)) serving.insert(checkpoint.find(name));
  }
  std::vector<const StoredTensor*> codes;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    if (!serving.contains(&tensor) && !belongs_to_no_weight(tensor.name)) codes.push_back(&tensor);
  }
  return codes;
}

// Models for ComfyUI are often cast to FP8 with no scale at all, wholly or in some layers. A scale
// that is lost, or that lies in another shard, must not be mistaken for that.
bool expects_scales(const Checkpoint& checkpoint) {
  const auto has_name = [&](const auto& is_such) {
    return std::ranges::any_of(checkpoint.tensors(), is_such, &StoredTensor::name);
  };
  const auto is_marker = [](const std::string& name) {
    return name.ends_with("comfy_quant") || name.ends_with("scaled_fp8");
  };
  const auto is_shard = [](const std::filesystem::path& file) {
    return file.filename().string().find("-of-0") != std::string::npos;
  };
  if (!checkpoint.config().markers.empty() || has_name(is_marker)) return false;
  return checkpoint.config().is_present || has_name(is_named_as_companion) ||
         std::ranges::any_of(checkpoint.files(), is_shard);
}

InputError no_such_weight(const Checkpoint& checkpoint, const std::string& name) {
  std::vector<std::string> names;
  for (const StoredTensor* const codes : tensors_of_codes(checkpoint))
    names.push_back(weight_name(*codes));
  const std::vector<std::string_view> all(names.begin(), names.end());
  const std::optional<std::string_view> meant = nearest(name, all);
  return InputError{formatted(
      "{}: {}; {}", checkpoint.files().front().string(),
      name.empty() ? formatted("name one of its {} weights", all.size())
                   : "it has no weight " + in_quotes(name),
      meant ? formatted("did you mean {}?", in_quotes(*meant)) : "perclock inspect lists them")};
}

}  // namespace

Weights weights_of(const Checkpoint& checkpoint,
                   const std::function<bool(const std::string&)>& is_wanted,
                   const StatedLayout& stated) {
  Weights weights;
  const auto wants = [&](const StoredTensor& x) {
    return is_wanted(weight_name(x)) || is_wanted(x.name);
  };
  const auto skip = [&](const StoredTensor& tensor, const std::string& reason) {
    weights.skipped.push_back({tensor.name, tensor.dtype, tensor.shape, reason});
  };
  const bool has_scales = expects_scales(checkpoint);
  for (const StoredTensor* const codes : tensors_of_codes(checkpoint)) {
    if (!wants(*codes)) continue;
    if (is_named_as_companion(codes->name)) {
      skip(*codes, "its weight is not here; give the whole model's folder");
    } else if (const auto weight = assemble_weight(checkpoint, *codes, stated, has_scales)) {
      weights.known.push_back(*weight);
    } else {
      skip(*codes, weight.reason());
    }
  }
  for (const StoredTensor& tensor : checkpoint.stale()) {
    if (wants(tensor))
      skip(tensor, formatted("it is stale: the index does not put it in {}",
                             in_quotes(tensor.file->filename().string())));
  }
  std::ranges::sort(weights.known, {}, &Weight::name);
  return weights;
}

bool is_lost_weight(const Checkpoint& checkpoint, const SkippedTensor& tensor) {
  if (std::ranges::count(checkpoint.stale(), tensor.name, &StoredTensor::name) > 0) return false;
  const std::string own_name = tensor.name.substr(tensor.name.rfind('.') + 1);
  const bool is_integer =
      tensor.dtype == "BOOL" || tensor.dtype.starts_with('I') || tensor.dtype.starts_with('U');
  return !is_integer || own_name.find("weight") != std::string::npos ||
         own_name.ends_with("blocks") || checkpoint.find(tensor.name + "_weight_scale") != nullptr;
}

Weight find_weight(const Checkpoint& checkpoint, const std::string& name,
                   const StatedLayout& stated) {
  const auto refusal = [&](const std::string& weight, const std::string& cause) {
    return InputError(printable(formatted("{}: weight {}: {}", checkpoint.files().front().string(),
                                          in_quotes(weight), cause)));
  };
  const std::string in_full = name + ".weight";
  const Weights weights = weights_of(
      checkpoint,
      [&](const std::string& each) { return name.empty() || each == name || each == in_full; },
      stated);
  const auto& [known, skipped] = weights;
  if (name.empty() ? known.size() != 1 && known.size() + skipped.size() != 1
                   : known.empty() && skipped.empty())
    throw no_such_weight(checkpoint, name);
  if (known.empty()) throw refusal(skipped.front().name, skipped.front().reason);
  if (!known.front().faults.empty())
    throw refusal(known.front().name, joined(known.front().faults, "; "));
  return known.front();
}

}  // namespace perclock::internal
