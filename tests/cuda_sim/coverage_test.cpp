#include <fstream>
#include <map>
#include <sstream>

#include "cuda_sim/card.hpp"
#include "kernels/conformance.hpp"
#include "support/command.hpp"

using namespace overspill;
using namespace overspill::test;

namespace {

using Names = std::set<std::string>;

/// Every `__global__` function that nvcc compiled, template instances included.
Names compiled_kernels() {
  Names names;
  std::ifstream list(OVERSPILL_PTX_LIST);
  for (std::string path; std::getline(list, path);) {
    std::ifstream ptx(path);
    for (std::string word; ptx >> word;) {
      if (word == ".entry" && ptx >> word) names.insert(demangle(word.substr(0, word.find('('))));
    }
  }
  return names;
}

Names kernels_that_ran() {
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  std::istringstream symbols(shell(Scratch(), "nm --defined-only '" + self + "'").out);
  std::multimap<std::uintptr_t, std::string> by_address;
  std::uintptr_t load_shift = 0;
  std::uintptr_t address = 0;
  for (std::string kind, name; symbols >> std::hex >> address >> kind >> name;) {
    by_address.emplace(address, name);
    if (name == "_ZN9overspill3sim3logEv")
      load_shift = reinterpret_cast<std::uintptr_t>(&sim::log) - address;
  }
  Names names;
  for (const void* kernel : sim::log().kernels) {
    const auto [first, last] =
        by_address.equal_range(reinterpret_cast<std::uintptr_t>(kernel) - load_shift);
    for (auto symbol = first; symbol != last; ++symbol) names.insert(demangle(symbol->second));
  }
  return names;
}

}  // namespace

TEST_CASE(
    "the conformance suite passes in every order of threads, and runs every __global__ kernel") {
  REQUIRE(test_device() == "cuda");
  const Names compiled = compiled_kernels();
  CHECK(compiled.size() > 30);
  for (const auto order :
       {sim::ThreadOrder::forward, sim::ThreadOrder::reverse, sim::ThreadOrder::random}) {
    const sim::InsertedCard card({.thread_order = order});
    check_every_kernel();
    const Names ran = kernels_that_ran();
    for (const std::string& name : compiled) CHECK_MESSAGE(ran.contains(name), name, " never ran");
  }
}

TEST_CASE("convolutions conform whatever cuDNN offers") {
  using sim::Algorithms;
  for (const Algorithms offer : {Algorithms::greedy, Algorithms::declined, Algorithms::none}) {
    const sim::InsertedCard card({.algorithms = offer});
    Rig rig;
    conform<kernels::Convolve>(rig);
    CHECK((sim::log().convolutions > 0) == (offer == Algorithms::greedy));
  }
}
