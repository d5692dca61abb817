#include "tools/common/stored.hpp"

#include "tools/stalls/profile.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<Wavefronts> auto& x) {
  visit("wavefronts", x.actual);
  visit("ideal", x.ideal);
}

void fields(auto& visit, Is<RegionSamples> auto& x) {
  visit("region", x.region);
  visit("instructions", x.instructions);
  visit("samples", x.samples);
  visit("reasons", x.reasons);
}

void fields(auto& visit, Is<LoopSamples> auto& x) {
  visit("offset", x.offset);
  visit("instructions", x.instructions);
  visit("depth", x.depth);
  visit("holds_main_loop", x.holds_main_loop);
  visit("region", x.region);
  visit("trips", x.trips);
  visit("samples", x.samples);
  visit("tensor_executed", x.tensor_executed);
}

void fields(auto& visit, Is<Hotspot> auto& x) {
  visit("offset", x.offset);
  visit("sass", x.text);
  visit("region", x.region);
  visit("samples", x.counts.samples);
  visit("executed", x.counts.executed);
  visit("shared", x.counts.shared);
  visit("reasons", x.counts.reasons);
}

void fields(auto& visit, Is<KernelStalls> auto& x) {
  visit("name", x.name);
  visit("samples", x.samples);
  visit("executed", x.executed);
  visit("tensor_executed", x.tensor_executed);
  visit("main_loop", x.main_loop);
  visit("regions", x.regions);
  visit("loops", x.loops);
  visit("hottest", x.hottest);
  visit("shared", x.shared);
  visit("conflicts", x.conflicts);
}

void fields(auto& visit, Is<StallProfile> auto& x) {
  visit("source", x.source);
  visit("kernels", x.kernels);
}

std::string to_json(const StallProfile& profile, const std::vector<std::string>& summary) {
  return pretty(start_file(stalls_schema, profile, summary).finish());
}

Listing read_stalls_file(const JsonNode& file) {
  const auto profile = JsonReader::decoded<StallProfile>(file);
  for (const JsonNode kernel : file["kernels"].items()) {
    const Bounds share_of_kernel{0, kernel["samples"].number()};
    for (const char* const list : {"regions", "hottest", "conflicts"}) {
      for (const JsonNode part : kernel[list].items()) {
        part.expect_within(share_of_kernel, {"samples"});
        part.expect_within(any_count, {"instructions"});
      }
    }
    for (const JsonNode loop : kernel["loops"].items())
      loop.expect_within(any_count, {"instructions", "depth"});
  }
  return listing_of(profile);
}

}  // namespace perclock::internal
