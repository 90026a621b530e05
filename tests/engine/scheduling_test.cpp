// What a step is made of, without a device.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>
#include <tuple>

#include "engine/run_inputs.h"

namespace temper {
namespace {

std::vector<Token> counting(int64_t count, Token first = 0) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

TEST(PageAllocator, AlwaysGivesTheLowestFreePage) {
  PageAllocator allocator(40);
  std::vector<int> references(40);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int i = 0; i < 5000; ++i) {
    const auto page = static_cast<int32_t>(random() % references.size());
    if (references[page] == 0) {
      const auto lowest = std::ranges::find(references, 0) - references.begin();
      ASSERT_EQ(allocator.allocate(), lowest);
      ++references[lowest];
    } else if (random() % 4 == 0) {
      allocator.retain(page);
      ++references[page];
    } else {
      allocator.release(page);
      --references[page];
    }
    ASSERT_EQ(allocator.free_pages(), std::ranges::count(references, 0));
  }
}

TEST(Sequence, NeverWritesASharedPage) {
  PageAllocator allocator(8);
  {
    Sequence original(allocator);
    original.append(counting(150));
    Sequence copy = original.fork(140);
    EXPECT_EQ(copy.length(), 128);
    EXPECT_EQ(allocator.free_pages(), 5);
    original.truncate(130);  // Inside a page of its own.
    EXPECT_EQ(original.length(), 130);
    original.truncate(100);
    EXPECT_EQ(original.length(), 64);
    original.append(counting(1));
    EXPECT_EQ(original.pages()[0], copy.pages()[0]);
    EXPECT_NE(original.pages()[1], copy.pages()[1]);
  }
  EXPECT_EQ(allocator.free_pages(), 8);
}

TEST(Sampler, MergesPenaltiesAndBiasesInOrderOfToken) {
  const Sampler sampler({.repeat_last_n = 4,
                         .repeat_penalty = 2,
                         .frequency_penalty = 1,
                         .presence_penalty = 0.5F,
                         .logit_bias = {{1, -INFINITY}, {7, 10}, {9, 3}}},
                        10);
  std::vector<LogitAdjustment> list(2);  // Another row's.
  const SampleRule rule = sampler.rule(std::vector<Token>{5, 7, 3, 7, 7}, list);
  EXPECT_EQ(std::tuple(rule.position, rule.first_adjustment, rule.adjustment_count), std::tuple(5, 2, 4));
  std::vector<std::tuple<int, float, float>> found;
  for (const LogitAdjustment& item : std::span(list).subspan(2))
    found.emplace_back(item.token, item.penalty, item.bias);
  EXPECT_EQ(found, (decltype(found){{1, 1, -INFINITY}, {3, 2, -1.5F}, {7, 2, 6.5F}, {9, 1, 3}}));
  EXPECT_THROW(Sampler({.logit_bias = {{10, 1}}}, 10), Error);
}

TEST(RunSplitter, CoversEachRowAndOutputOnce) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const std::vector<Token> text = counting(100);
  for (int trial = 0; trial < 100; ++trial) {
    PageAllocator allocator(200);
    std::deque<Sequence> sequences;
    std::vector<StepEntry> entries;
    std::vector<std::pair<const StepEntry*, int64_t>> expected;  // Each output's entry and position.
    entries.reserve(30);
    while (entries.size() < 30) {
      const RowKind kind = random() % 2 ? RowKind::Decode : RowKind::Prompt;
      const int64_t rows = 1 + random() % (kind == RowKind::Decode ? kMaxSequenceDecodeRows : 100);
      Sequence& sequence = sequences.emplace_back(allocator);
      sequence.append(counting(rows + random() % 50));
      entries.push_back({&sequence, std::span(text).first(rows), kind, static_cast<int64_t>(random() % (rows + 1))});
      for (int64_t left = entries.back().outputs; left > 0; --left) {
        expected.emplace_back(&entries.back(), sequence.length() - left);
      }
    }

    const int64_t chunk_rows = 1 + random() % 150;
    decltype(expected) found(expected.size());
    std::vector<int64_t> rows_run(entries.size());
    std::vector<Piece> pieces;
    RunInputs inputs;
    for (RunSplitter runs(entries, chunk_rows); runs.next(pieces);) {
      const RowKind kind = pieces.front().entry->kind;
      inputs.set_rows(pieces);
      ASSERT_LE(inputs.rows(), kind == RowKind::Decode ? kMaxRunDecodeRows : chunk_rows);
      for (const Piece& piece : pieces) {
        const StepEntry& entry = *piece.entry;
        int64_t& done = rows_run[&entry - entries.data()];
        ASSERT_EQ(entry.kind, kind);
        ASSERT_TRUE(kind == RowKind::Prompt || piece.rows == std::ssize(entry.tokens));
        ASSERT_EQ(piece.first_position, entry.sequence->length() - std::ssize(entry.tokens) + done);
        done += piece.rows;
      }
      for (const RunInputs::Output& output : inputs.outputs()) found.at(output.index) = {output.entry, output.position};
    }
    ASSERT_TRUE(found == expected);
    for (size_t i = 0; i < entries.size(); ++i) ASSERT_EQ(rows_run[i], std::ssize(entries[i].tokens));
  }
}

}  // namespace
}  // namespace temper
