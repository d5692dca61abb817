#include "tools/common/stored.hpp"

#include "tools/judge/judgement.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<Submission> auto& x) {
  visit("name", x.name);
  visit("file", x.file);
  visit("verdict", x.verdict);
  visit("code", x.code);
  visit("reason", x.reason);
  visit("rank", x.rank);
  visit("speedup", x.speedup);
  visit("cycle_speedup", x.cycle_speedup);
  visit("time_s", x.time_s);
  visit("reference_time_s", x.reference_time_s);
  visit("host_s", x.host_s);
  visit("baseline", x.baseline);
  visit("launch", x.launch);
  visit("error", x.error);
  visit("tolerance", x.tolerance);
  visit("calls", x.calls);
  visit("setup_s", x.setup_s);
  visit("judging_s", x.judging_s);
  visit("log", x.log);
}

void fields(auto& visit, Is<Judgement> auto& x) {
  visit("problem", x.problem);
  visit("weak", x.weak);
  visit("device", x.device);
  visit("seed", x.seed);
  visit("margin", x.margin);
  visit("complete", x.complete);
  visit("submissions", x.submissions);
}

std::string to_json(const Judgement& judgement, const std::vector<std::string>& summary) {
  return pretty(start_file(judge_schema, judgement, summary).finish());
}

Judgement read_judgement(const JsonNode& file) {
  file.expect_within(any_fraction, {"margin"});
  for (const JsonNode each : file["submissions"].items()) {
    for (const char* const key : {"speedup", "cycle_speedup"}) {
      if (const auto estimate = each.find_value(key))
        estimate->expect_within(positive_amount, {"value"});
    }
    each.expect_within(any_amount, {"time_s", "reference_time_s", "error", "tolerance"});
  }
  return JsonReader::decoded<Judgement>(file);
}

Judgement judgement_from_json(std::string_view text) {
  Judgement judgement;
  read_json(text, judge_schema, [&](JsonNode file) { judgement = read_judgement(file); });
  return judgement;
}

}  // namespace perclock::internal
