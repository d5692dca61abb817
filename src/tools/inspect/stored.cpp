#include "tools/common/stored.hpp"

#include "tools/inspect/inspection.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<WeightFacts> auto& x) {
  visit("name", x.name);
  visit("format", x.format);
  visit("shape", x.shape);
  visit("elements", x.elements);
  visit("zeros", x.zeros);
  visit("groups_2of4", x.groups_2of4);
  visit("extra_zeros_2of4", x.extra_zeros_2of4);
  visit("groups_4of8", x.groups_4of8);
  visit("extra_zeros_4of8", x.extra_zeros_4of8);
  visit("entropy_bits", x.entropy_bits);
  visit("packed_bytes", x.packed_bytes);
  visit("packed_share", x.packed_share);
  visit("histogram", x.histogram);
  visit("faults", x.faults);
}

void fields(auto& visit, Is<SkippedTensor> auto& x) {
  visit("name", x.name);
  visit("dtype", x.dtype);
  visit("shape", x.shape);
  visit("reason", x.reason);
}

void fields(auto& visit, Is<Inspection> auto& x) {
  visit("path", x.path);
  visit("files", x.files);
  visit("files_left_out", x.files_left_out);
  visit("patterns", x.patterns);
  visit("stop", x.stop);
  visit("total", x.total);
  visit("tensors", x.tensors);
  visit("skipped", x.skipped);
}

namespace {

void check_weight(JsonNode weight) {
  weight.expect_within(any_fraction, {"zeros", "groups_2of4", "extra_zeros_2of4", "groups_4of8",
                                      "extra_zeros_4of8"});
  weight.expect_within(any_amount, {"entropy_bits", "packed_share"});
}

}  // namespace

std::string to_json(const Inspection& inspection, const std::vector<std::string>& summary) {
  JsonWriter write = start_file(inspect_schema, inspection, summary);
  write("complete", !inspection.stop);
  return pretty(std::move(write).finish());
}

Listing read_inspect_file(const JsonNode& file) {
  const auto inspection = JsonReader::decoded<Inspection>(file);
  const JsonNode total = file["total"];
  check_weight(total);
  expect_known_beside(total, "packed_share", "packed_bytes");
  expect_known_beside(total, "extra_zeros_2of4", "groups_2of4");
  expect_known_beside(total, "extra_zeros_4of8", "groups_4of8");
  for (const JsonNode weight : file["tensors"].items()) {
    check_weight(weight);
    weight.expect_within({0, total["elements"].number()}, {"elements"});
  }
  return listing_of(inspection);
}

}  // namespace perclock::internal
