#include "tools/peak/disassembler.hpp"

#include <fstream>

#include "base/format.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace perclock::internal {
namespace {

// Empty if either is missing.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const std::size_t start = text.find(open);
  if (start == std::string::npos) return {};
  text.remove_prefix(start + open.size());
  const std::size_t end = text.find(close);
  return end == std::string::npos ? "" : trimmed(text.substr(0, end));
}

}  // namespace

Known<Disassembly> disassemble(const std::string& cubin) {
  const auto tool = find_tool("nvdisasm");
  if (!tool) {
    return Unknown{
        "nvdisasm is missing; put the CUDA toolkit's on the PATH, or install nvidia-cuda-nvdisasm "
        "from PyPI beside perclock"};
  }
  const ScratchFolder scratch;
  std::ofstream(scratch / "code.cubin", std::ios::binary) << cubin;
  const int status = run_program({*tool, "--print-code", scratch / "code.cubin"}, scratch / "log");
  const std::string text = scratch.read("log");
  if (status != 0) {
    return Unknown{
        formatted("nvdisasm exited with {}: {}", status, trimmed(text.substr(0, text.find('\n'))))};
  }
  return read_disassembly(text);
}

Disassembly read_disassembly(std::string_view text) {
  Disassembly kernels;
  std::map<std::string_view, std::uint64_t> labels;
  std::vector<std::string_view> waiting_labels;
  std::string kernel;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = trimmed(raw);
    if (line.starts_with(".text.")) kernel = between(line, ".text.", ":");
    if (line.ends_with(':')) waiting_labels.push_back(line.substr(0, line.size() - 1));
    const std::string_view statement = between(line, "*/", ";");
    if (!line.starts_with("/*") || statement.empty()) continue;
    const std::uint64_t address = std::stoull(std::string(between(line, "/*", "*/")), nullptr, 16);
    kernels[kernel].push_back({address, std::string(statement)});
    for (const std::string_view label : std::exchange(waiting_labels, {})) labels[label] = address;
  }
  for (auto& [name, code] : kernels) {
    for (Instruction& each : code) {
      const auto label = labels.find(between(each.text, "`(", ")"));
      if (label != labels.end()) each.text += formatted(" {:#x}", label->second);
    }
  }
  return kernels;
}

}  // namespace perclock::internal
