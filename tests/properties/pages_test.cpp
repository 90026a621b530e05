#include <algorithm>
#include <list>

#include "engine/sequence.h"
#include "ops/kv_cache.h"
#include "properties/draw.h"

namespace temper {
namespace {

RC_GTEST_PROP(PageAllocator, GivesTheLowestFreePage, ()) {
  std::vector<int> references(draw(1, 12));
  PageAllocator allocator(std::ssize(references));
  int64_t most_in_use = 0;
  for (int64_t steps = draw(0, 100); steps > 0; --steps) {
    const auto page = static_cast<int32_t>(draw(0, std::ssize(references) - 1));
    if (references[page] == 0) {
      const auto lowest = std::ranges::find(references, 0);
      RC_ASSERT(allocator.allocate() == lowest - references.begin());
      ++*lowest;
    } else {
      const bool retain = draw(0, 3) == 3;
      retain ? allocator.retain(page) : allocator.release(page);
      references[page] += retain ? 1 : -1;
      RC_ASSERT(allocator.is_shared(page) == (references[page] > 1));
    }
    most_in_use = std::max(most_in_use, allocator.capacity() - allocator.free_pages());
    RC_ASSERT(allocator.free_pages() == std::ranges::count(references, 0));
    RC_ASSERT(allocator.high_water() == most_in_use);
  }
}

// Each token is written to its cell, as its keys would be. Whatever the others do, a sequence must find its own there.
RC_GTEST_PROP(PageAllocator, SequencesKeepTheirCellsAndLeakNoPage, ()) {
  PageAllocator allocator(draw(1, 16));
  std::vector<Token> cells(allocator.capacity() * kPageTokens);
  const auto cell = [&](const Sequence& sequence, int64_t position) -> Token& {
    return cells.at(sequence.pages()[position / kPageTokens] * kPageTokens + position % kPageTokens);
  };
  Token serial = 0;
  std::list<Sequence> sequences;
  for (int64_t steps = draw(0, 60); steps > 0; --steps) {
    if (sequences.empty()) sequences.emplace_back(allocator);
    const auto chosen = std::next(sequences.begin(), draw(0, std::ssize(sequences) - 1));
    const int64_t action = draw(0, 5);
    if (action == 0) sequences.push_back(chosen->fork(draw(0, chosen->length())));
    if (action == 1) chosen->truncate(draw(0, chosen->length()));
    if (action == 2) sequences.erase(chosen);
    for (int64_t left = action > 2 ? draw(1, 150) : 0; left > 0; --left) {
      if (chosen->pages_to_append(1) > allocator.free_pages()) break;
      chosen->append(std::array{++serial});
      cell(*chosen, chosen->length() - 1) = serial;
    }

    std::vector<bool> unheld(allocator.capacity(), true);
    int64_t lost_cells = 0;
    for (const Sequence& sequence : sequences) {
      for (const int32_t page : sequence.pages()) unheld[page] = false;
      for (int64_t at = 0; at < sequence.length(); ++at) lost_cells += cell(sequence, at) != sequence.tokens()[at];
    }
    RC_ASSERT(lost_cells == 0);
    RC_ASSERT(allocator.free_pages() == std::ranges::count(unheld, true));
  }
}

}  // namespace
}  // namespace temper
