#pragma once

// The keys of the result file. docs/result.schema.json describes each one.

#include <cmath>
#include <optional>

#include "bench/model/result.hpp"
#include "bench/store/json_fields.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<DeviceInfo> auto& x) {
  visit("kind", x.kind);
  visit("name", x.name);
  visit("uuid", x.uuid);
  visit("pci_bus_id", x.pci_bus_id);
  visit("compute_capability", x.compute_capability);
  visit("sm_count", x.sm_count);
  visit("memory_bytes", x.memory_bytes);
  visit("cache_bytes", x.cache_bytes);
  visit("dram_bytes_per_s", x.dram_bytes_per_s);
  visit("cycle_counter", x.cycle_counter);
  visit("timer_step_s", x.timer_step_s);
  visit("power_limit_w", x.power_limit_w);
  visit("start_temperature_c", x.start_temperature_c);
  visit("lockable_clocks_mhz", x.lockable_clocks_mhz);
}

void fields(auto& visit, Is<Rank> auto& x) {
  visit("launcher", x.launcher);
  visit("index", x.index);
  visit("local_index", x.local_index);
  visit("count", x.count);
}

void fields(auto& visit, Is<Environment> auto& x) {
  visit("device", x.device);
  visit("software", x.software);
  visit("revision", x.revision);
  visit("command", x.command);
  visit("started", x.started);
  visit("hostname", x.hostname);
  visit("rank", x.rank);
}

void fields(auto& visit, Is<Settings> auto& x) {
  int count = 0;
  for_each_setting([&](const SettingNames& names, auto field, const auto&...) {
    if (count++ < released_settings) {
      visit(names.stored, x.*field);
    } else {
      visit.added(names.stored, x.*field);
    }
  });
}

void fields(auto& visit, Is<RegimeRun> auto& x) {
  visit("regime", x.regime);
  visit("ended_by", x.ending);
}

void fields(auto& visit, Is<Stop> auto& x) {
  visit("cause", x.cause);
  visit("message", x.message);
}

void fields(auto& visit, Is<OperandRecord> auto& x) {
  visit("name", x.name);
  visit("dtype", x.dtype);
  visit("generator", x.generator);
  visit("seed", x.seed);
  visit("address", x.address);
  visit("elements", x.contents.elements);
  visit("zero_share", x.contents.zero_share);
  visit("nan_share", x.contents.nan_share);
  visit("denormal_share", x.contents.denormal_share);
  visit("mean", x.contents.mean);
  visit("spread", x.contents.spread);
  visit("bit_entropy", x.contents.bit_entropy);
  visit("distinct_values", x.contents.distinct_values);
  visit("fingerprint", x.contents.fingerprint);
}

void fields(auto& visit, Is<Arithmetic> auto& x) {
  visit("dtype", x.dtype);
  visit("accumulate", x.accumulate);
}

void fields(auto& visit, Is<MeasuredPeak> auto& x) {
  fields(visit, x.arithmetic);
  visit("flop_per_clk_sm", x.flop_per_clk_sm);
  visit("probe", x.probe);
}

void fields(auto& visit, Is<Check> auto& x) {
  visit("elements", x.elements);
  visit("wrong", x.wrong);
  visit("worst_error", x.worst_error);
  visit("first_wrong", x.first_wrong);
  visit.added("depth", x.depth);
  visit.added("largest_error", x.largest_error);
  visit.added("tolerance", x.tolerance);
  visit.added("difference", x.difference);
}

void fields(auto& visit, Is<EagerPass> auto& x) {
  visit("host_s", x.host_s);
  visit("overrun_s", x.overrun_s);
  visit("waits", x.waits);
  visit.added("escaped_s", x.escaped_s);
  visit.added("graph_nodes", x.graph_nodes);
}

void fields(auto& visit, Is<OtherWork> auto& x) { visit("kernels", x.kernels); }

void fields(auto& visit, Is<Kernel> auto& x) {
  visit("name", x.name);
  visit("grid", x.grid);
  visit("block", x.block);
  visit("registers", x.registers);
  visit("shared_bytes", x.shared_bytes);
  visit("duration_s", x.duration_s);
}

void fields(auto& visit, Is<Trace> auto& x) {
  visit("kernels", x.kernels);
  visit("transfers", x.transfers);
  visit.added("host_transfers", x.host_transfers);
  visit("escaped", x.escaped);
  visit("escaped_s", x.escaped_s);
  visit("on_default_stream", x.on_default_stream);
  visit("flushed", x.flushed);
  visit.added("transfers_s", x.transfers_s);
  visit.added("gaps_s", x.gaps_s);
}

void fields(auto& visit, Is<Case> auto& x) {
  visit("name", x.name);
  visit("workload", x.description.workload);
  visit("code_id", x.description.code_id);
  visit("user_code", x.description.user_code);
  visit("user_buffers", x.description.user_buffers);
  visit.added("cloned", x.description.cloned);
  visit("has_setup", x.description.has_setup);
  visit("diagnostic", x.description.diagnostic);
  visit("configuration", x.description.configuration);
  visit("flops", x.description.flops);
  visit("arithmetic", x.description.arithmetic);
  visit("bytes", x.description.bytes);
  visit("units", x.description.units);
  visit("copies", x.description.copies);
  visit("window_s", x.window_s);
  visit("launch", x.launch);
  visit("stamp_cost_s", x.stamp_cost_s);
  visit.added("dirty_share", x.dirty_share);
  visit.added("graphs", x.graphs);
  visit.added("own_stream", x.own_stream);
  visit("check", x.check);
  visit("eager", x.eager);
  visit("trace", x.trace);
  visit("operands", x.description.operands);
}

/// A window as a measurement lists it, with its place in the run's order.
struct NumberedWindow {
  std::size_t index = 0;
  Window window;
};

void fields(auto& visit, Is<NumberedWindow> auto& x) {
  visit("index", x.index);
  visit("phase", x.window.phase);
  visit("block", x.window.block);
  visit("calls", x.window.calls);
  visit("flushed", x.window.flushed);
  visit.added("separated", x.window.separated);
  visit("start_s", x.window.timing.start_s);
  visit("elapsed_s", x.window.timing.elapsed_s);
  visit("cycles", x.window.timing.cycles);
  visit("sms", x.window.timing.sms);
  visit("gate_timed_out", x.window.timing.gate_timed_out);
}

void fields(auto& visit, Is<TelemetrySample> auto& x) {
  visit("time_s", x.time_s);
  visit("sm_clock_hz", x.sm_clock_hz);
  visit("memory_clock_hz", x.memory_clock_hz);
  visit("power_w", x.power_w);
  visit("energy_j", x.energy_j);
  visit("temperature_c", x.temperature_c);
  visit("event_reasons", x.event_reasons);
  visit("other_processes", x.other_processes);
}

void fields(auto& visit, Is<Telemetry> auto& x) {
  visit("interval_s", x.interval_s);
  visit("board_wide", x.board_wide);
  visit("unknown", x.unknown);
  visit("samples", x.samples);
}

// The rest is derived by analysis: it is written, and never read back.

inline void fields(JsonWriter& visit, const Estimate& x) {
  visit("value", x.value);
  visit("low", has_interval(x) ? std::optional(x.low) : std::nullopt);
  visit("high", has_interval(x) ? std::optional(x.high) : std::nullopt);
}

inline void fields(JsonWriter& visit, const Peak& x) {
  visit("flop_per_clk_sm", x.flop_per_clk_sm);
  visit("source", x.source);
}

inline void fields(JsonWriter& visit, const Measurement& x) {
  visit("regime", x.regime);
  visit("cache", x.cache);
  visit("blocks", x.blocks);
  visit("time_s", x.time_s);
  visit("cycles", x.cycles);
  visit("clock_hz", x.clock_hz);
  visit("flops_per_s", x.flops_per_s);
  visit("bytes_per_s", x.bytes_per_s);
  visit("efficiency", x.efficiency);
  visit("dram_share", x.dram_share);
  visit("cycles_per_unit", x.cycles_per_unit);
  visit("dram_floor_per_unit", x.dram_floor_per_unit);
  visit("energy_j", x.energy_j);
  visit("power_w", x.power_w);
  visit("clock_sensitivity", x.clock_sensitivity);
  visit("nvml_clock_hz", x.nvml_clock_hz);
  visit("kernel_s", x.kernel_s);
  visit("overlapped_s", x.overlapped_s);
  visit("outputs_checked", x.outputs_checked);
  visit("peak", x.peak);
}

inline void fields(JsonWriter& visit, const Comparison& x) {
  visit("regime", x.regime);
  visit("verdict", x.verdict);
  visit("speedup", x.speedup);
  visit("cycle_speedup", x.cycle_speedup);
  visit("clock_ratio", x.clock_ratio);
  visit("loop_speedup", x.loop_speedup);
}

inline void fields(JsonWriter& visit, const Finding& x) {
  visit("code", x.code);
  visit("subject", x.subject);
  visit("message", x.message);
  visit("advice", x.advice);
  visit("evidence", x.evidence);
}

inline void fields(JsonWriter& visit, const FixedClock& x) {
  visit("clock_mhz", x.clock_mhz);
  visit("lock_command", x.lock_command);
  visit("reset_command", x.reset_command);
}

}  // namespace perclock::internal
