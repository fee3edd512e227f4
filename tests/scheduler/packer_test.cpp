#include "scheduler/packer.hpp"

#include <doctest/doctest.h>

#include <random>

using namespace overspill::scheduler;

TEST_CASE("blocks that are never live together share an address") {
  const std::vector<Lifetime> blocks{{0, 2, 100}, {2, 4, 100}, {1, 3, 10}};
  const Packing packing = pack(blocks);
  CHECK(packing.offsets == std::vector<std::size_t>{0, 0, 100});
  CHECK(packing.bytes == 110);
  CHECK(peak_live_bytes(blocks) == 110);
}

TEST_CASE("live blocks never overlap") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 engine(seed);
    std::vector<Lifetime> blocks(150);
    for (Lifetime& block : blocks) {
      block.begin = engine() % 200;
      block.end = block.begin + 1 + engine() % 50;
      block.bytes = 1 + engine() % 1000;
    }
    const Packing packing = pack(blocks);
    int faults = 0;
    for (std::size_t a = 0; a < blocks.size(); ++a) {
      faults += packing.offsets[a] + blocks[a].bytes > packing.bytes ? 1 : 0;
      for (std::size_t b = 0; b < a; ++b) {
        const bool together = blocks[a].begin < blocks[b].end && blocks[b].begin < blocks[a].end;
        const bool overlap = packing.offsets[a] < packing.offsets[b] + blocks[b].bytes &&
                             packing.offsets[b] < packing.offsets[a] + blocks[a].bytes;
        faults += together && overlap ? 1 : 0;
      }
    }
    CHECK(faults == 0);
    CHECK(packing.bytes >= peak_live_bytes(blocks));
  }
}
