#include <fmt/format.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "scheduler/packer.hpp"
#include "tables.hpp"

namespace overspill::bench {
namespace {

std::vector<scheduler::Lifetime> read_lifetimes(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line)) throw std::runtime_error("cannot read " + path.string());
  std::vector<scheduler::Lifetime> blocks;
  while (std::getline(file, line)) {
    std::istringstream fields(line.substr(line.find(',') + 1));
    scheduler::Lifetime& block = blocks.emplace_back();
    char comma = 0;
    if (!(fields >> block.begin >> comma >> block.end >> comma >> block.bytes) ||
        block.end <= block.begin) {
      throw std::runtime_error(
          fmt::format("{}: expected id,lower,upper,size, not '{}'", path.string(), line));
    }
  }
  return blocks;
}

}  // namespace

void print_packing(const std::vector<std::filesystem::path>& files) {
  std::cout << "| Trace | Buffers | Arena over live |\n|---|---|---|\n";
  for (const auto& path : files) {
    const std::vector<scheduler::Lifetime> blocks = read_lifetimes(path);
    std::cout << fmt::format("| {} | {} | {:.3f} |\n", path.stem().string(), blocks.size(),
                             static_cast<double>(scheduler::pack(blocks).bytes) /
                                 static_cast<double>(scheduler::peak_live_bytes(blocks)));
  }
}

}  // namespace overspill::bench
