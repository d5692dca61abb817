#include "tools/common/stored.hpp"

#include "tools/devices/survey.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<GemmOffer> auto& x) {
  visit("dtype", x.dtype);
  visit("accumulate", x.accumulate);
  visit("scaling", x.scaling);
  visit("layout", x.layout);
  visit("algorithms", x.algorithms);
}

void fields(auto& visit, Is<DeviceCheck> auto& x) {
  visit("name", x.name);
  visit("outcome", x.outcome);
  visit("detail", x.detail);
}

void fields(auto& visit, Is<SurveyedGpu> auto& x) {
  visit("index", x.index);
  visit("environment", x.environment);
  visit("telemetry", x.telemetry);
  visit("gemms", x.gemms);
  visit.added("checks", x.checks);
}

void fields(auto& visit, Is<GpuSurvey> auto& x) {
  visit("notes", x.notes);
  visit("gpus", x.gpus);
}

std::string to_json(const GpuSurvey& survey, const std::vector<std::string>& summary) {
  return pretty(start_file(devices_schema, survey, summary).finish());
}

Listing read_devices_file(const JsonNode& file) {
  const auto survey = JsonReader::decoded<GpuSurvey>(file);
  for (const JsonNode gpu : file["gpus"].items()) {
    gpu.expect_within(any_count, {"index"});
    if (const auto environment = gpu.find_value("environment"))
      check_environment(*environment, /*may_be_anonymous=*/true);
    if (const auto telemetry = gpu.find_value("telemetry")) check_telemetry(*telemetry);
    for (const JsonNode offer : known_items(gpu["gemms"]))
      offer.expect_within(any_count, {"algorithms"});
  }
  return listing_of(survey);
}

}  // namespace perclock::internal
