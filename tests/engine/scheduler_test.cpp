// The scheduler and the prefix cache, over a stand-in for the engine.

#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <numeric>
#include <random>

#include "ops/kv_cache.h"

namespace temper {
namespace {

using Tokens = std::vector<Token>;

Tokens counting(int64_t count, Token first = 0) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens operator+(Tokens a, const Tokens& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

int mix(int sum, int value) { return (sum * 31 + value) % 1009; }
int key_of(Token token, const AdapterScales& adapters) { return token + static_cast<int>(adapters[0]); }

// What the stand-in draws after `tokens`.
Token next_of(std::span<const Token> tokens, const AdapterScales& adapters) {
  return std::accumulate(tokens.begin(), tokens.end(), 7,
                         [&](int sum, Token t) { return mix(sum, key_of(t, adapters)); });
}

Tokens alone(const Job& job) {
  Tokens tokens(job.prompt().begin(), job.prompt().end());
  while (tokens.size() < job.tokens.size()) tokens.push_back(next_of(tokens, job.adapters));
  return tokens;
}

// Its draws are read back from the pages, so a page that is shared wrongly or overwritten changes them.
class Rig {
 public:
  Rig(int64_t pages, const Scheduler::Limits& limits, bool recurrent = false)
      : allocator(pages, recurrent ? limits.sequences + limits.cached_sequences + 1 : 0),
        scheduler(allocator, limits),
        cells_(pages * kPageTokens) {}

  Job& submit(Job job) {
    scheduler.submit(jobs.emplace_back(std::move(job)));
    return jobs.back();
  }

  Job& answer(Tokens prompt, int64_t max_tokens = 4) {
    Job& job = submit({.tokens = std::move(prompt), .max_tokens = max_tokens});
    finish_all();
    return job;
  }

  std::vector<StepEntry> step() {
    retire_finished();
    for (Job* job : scheduler.plan()) {
      if (draft && job->draft_room > 0) draft(*job);
    }
    const std::span<const StepEntry> entries = scheduler.entries();
    Tokens drawn;
    for (const StepEntry& entry : entries) run(entry, drawn);
    std::vector<StepEntry> copy(entries.begin(), entries.end());
    scheduler.accept(drawn);
    retire_finished();
    return copy;
  }

  void finish_all() {
    for (int steps = 0; !scheduler.jobs().empty(); ++steps) {
      ASSERT_LT(steps, 100000);
      step();
    }
  }

  PageAllocator allocator;
  std::deque<Job> jobs;
  Scheduler scheduler;
  std::function<void(Job&)> draft;
  int64_t prompt_rows = 0;

 private:
  void run(const StepEntry& entry, Tokens& drawn) {
    Sequence& sequence = *entry.sequence;
    const int64_t rows = std::ssize(entry.tokens);
    sequence.append(entry.tokens);
    if (allocator.recurrent()) sequence.advance_state(rows, entry.kind);
    if (entry.kind == RowKind::Prompt) prompt_rows += rows;
    int sum = 7;
    for (int64_t position = 0; position < sequence.length(); ++position) {
      int& cell = cells_[sequence.pages()[position / kPageTokens] * kPageTokens + position % kPageTokens];
      if (position >= sequence.length() - rows) cell = key_of(sequence.tokens()[position], sequence.adapters());
      sum = mix(sum, cell);
      if (position >= sequence.length() - entry.outputs) drawn.push_back(sum);
    }
  }

  void retire_finished() {
    for (Job* job : std::vector(scheduler.jobs().begin(), scheduler.jobs().end())) {
      if (job->finish != Finish::NotYet) scheduler.retire(*job);
    }
  }

  std::vector<int> cells_;
};

// Fills the job's room with drafts, of which the first `right` are right.
void draft_with(Job& job, int right) {
  Tokens tokens = job.tokens;
  for (int i = 0; i < job.draft_room; ++i) tokens.push_back(next_of(tokens, job.adapters) + (i < right ? 0 : 1));
  job.draft.assign(tokens.end() - job.draft_room - 1, tokens.end());
}

class EitherModel : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Recurrent, EitherModel, testing::Bool());

TEST_P(EitherModel, ACrowdWithDraftsAndCancellationsGetsTheAnswersOfOneAlone) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  Rig rig(10, {.context = 400, .prompt_rows = 100, .sequences = 5, .cached_sequences = 6}, GetParam());
  rig.draft = [&](Job& job) { draft_with(job, static_cast<int>(random() % 8)); };
  while (rig.jobs.size() < 150) {
    if (rig.scheduler.jobs().size() < 8) {
      rig.submit({.tokens = counting(random() % 200, random() % 2) + counting(1 + random() % 40, random() % 3),
                  .adapters = AdapterScales({static_cast<float>(random() % 2)}),
                  .max_tokens = static_cast<int64_t>(random() % 150)});
    }
    if (random() % 100 == 0) rig.scheduler.jobs()[random() % rig.scheduler.jobs().size()]->finish = Finish::Cancelled;
    ASSERT_LE(rig.step().size(), 5U);
  }
  rig.finish_all();

  int64_t reused = 0;
  int64_t accepted = 0;
  for (const Job& job : rig.jobs) {
    ASSERT_EQ(job.tokens, alone(job));
    ASSERT_TRUE(job.finish == Finish::Cancelled || std::ssize(job.generated()) == job.max_tokens);
    reused += job.reused;
    accepted += job.accepted;
  }
  EXPECT_GT(reused, 500);
  EXPECT_GT(accepted, 1000);
  EXPECT_GT(rig.scheduler.preemptions(), 0);
  EXPECT_EQ(rig.scheduler.pages_in_use(), 0);
}

TEST_P(EitherModel, NoPageIsHeldWithoutACache) {
  Rig rig(6, {.context = 384, .prompt_rows = 50, .sequences = 4}, GetParam());
  for (int i = 0; i < 9; ++i) rig.submit({.tokens = counting(5 + 11 * i, i), .max_tokens = 150});
  bool recomputed = false;
  while (!rig.scheduler.jobs().empty()) {
    for (const StepEntry& entry : rig.step()) recomputed |= entry.kind == RowKind::Decode && entry.tokens.size() > 1;
  }
  EXPECT_TRUE(recomputed) << "generated tokens must come back as decode rows";
  EXPECT_EQ(rig.allocator.free_pages(), 6);
}

TEST_P(EitherModel, CompletionsOfOnePromptComputeItsFullPagesOnce) {
  Rig rig(20, {.context = 1000, .prompt_rows = 100, .sequences = 4, .cached_sequences = 8}, GetParam());
  for (int i = 0; i < 4; ++i) rig.submit({.tokens = counting(330), .max_tokens = 5});
  rig.finish_all();
  EXPECT_EQ(rig.prompt_rows, 320 + 4 * 10);
  EXPECT_EQ(rig.allocator.high_water(), 5 + 4);
}

TEST_P(EitherModel, FollowersOutliveACancelledLeader) {
  Rig rig(20, {.context = 1000, .prompt_rows = 64, .sequences = 4, .cached_sequences = 8}, GetParam());
  for (int i = 0; i < 3; ++i) rig.submit({.tokens = counting(330), .max_tokens = 5});
  rig.step();
  rig.jobs[0].finish = Finish::Cancelled;
  rig.finish_all();
  EXPECT_EQ(rig.prompt_rows, 320 + 2 * 10);
  EXPECT_EQ(rig.jobs[2].finish, Finish::Length);
}

TEST_P(EitherModel, ASystemPromptIsReusedByAnotherUserTurn) {
  const Tokens end_of_message = {5000};
  for (const int64_t turn : {5, 100, 700}) {
    Rig rig(100, {.context = 4000, .prompt_rows = 512, .sequences = 1, .cached_sequences = 8}, GetParam());
    for (const Token first : {0, 1}) {
      rig.submit({.tokens = counting(2000) + end_of_message + counting(turn, first),
                  .max_tokens = 3,
                  .end_tokens = end_of_message});
      rig.finish_all();
    }
    EXPECT_GE(rig.jobs[1].reused, 1984) << turn;
    EXPECT_EQ(rig.jobs[1].tokens, alone(rig.jobs[1]));
  }
}

TEST_P(EitherModel, AConversationGoesOnFromItsLastToken) {
  Rig rig(10, {.context = 600, .prompt_rows = 512, .cached_sequences = 4}, GetParam());
  const Tokens first = rig.answer(counting(100), 20).tokens;
  EXPECT_EQ(rig.answer(first + counting(30)).reused, 119);
}

TEST(Scheduler, ARecurrentStateIsKeptWhereTwoPromptsParted) {
  Rig rig(100, {.context = 4000, .prompt_rows = 512, .cached_sequences = 8}, true);
  for (const Token first : {0, 1, 2}) rig.answer(counting(700, 9) + counting(300, first));
  EXPECT_EQ(rig.jobs[2].reused, 640);
}

TEST(Scheduler, TheLeastRecentlyUsedPrefixGivesWayFromItsEnd) {
  Rig rig(8, {.context = 512, .prompt_rows = 512, .cached_sequences = 8});
  const auto reused = [&](Token first) { return rig.answer(counting(190, first), 1).reused; };
  EXPECT_EQ(reused(0) + reused(1), 0);
  EXPECT_EQ(reused(0), 189);
  EXPECT_EQ(reused(2), 0);
  EXPECT_EQ(reused(0), 189);
  EXPECT_EQ(reused(1), 128);
  rig.submit({.tokens = counting(190, 1), .max_tokens = 1, .reuse_prefix = false});
  rig.finish_all();
  EXPECT_EQ(rig.jobs.back().reused, 0);
}

TEST(Scheduler, ALongPromptStallsNeitherDecodingNorAShortPrompt) {
  Rig rig(100, {.context = 4000, .prompt_rows = 400, .sequences = 4});
  const Job& decoding = rig.submit({.tokens = counting(3, 1), .max_tokens = 100});
  rig.step();
  const Job& long_job = rig.submit({.tokens = counting(3000, 2), .max_tokens = 1});
  const Job& short_job = rig.submit({.tokens = counting(30, 3), .max_tokens = 1});
  rig.step();
  EXPECT_EQ(decoding.generated().size(), 2U);
  EXPECT_EQ(short_job.finish, Finish::Length);
  EXPECT_EQ(long_job.cached(), 100 - 30);
}

TEST(Scheduler, ACancelledJobIsInNoFurtherStep) {
  Rig rig(100, {.context = 4000, .prompt_rows = 400, .sequences = 2});
  for (const int64_t length : {3, 3000, 5}) rig.submit({.tokens = counting(length)});  // Decoding, in prefill, queued.
  rig.step();
  for (Job& job : rig.jobs) job.finish = Finish::Cancelled;
  EXPECT_TRUE(rig.step().empty());
  EXPECT_EQ(rig.allocator.free_pages(), 100);
}

TEST(Scheduler, DraftsStopAtTheEndTokenTheLimitAndTheContext) {
  Rig rig(1, {.context = 20, .prompt_rows = 8});
  rig.draft = [](Job& job) { draft_with(job, kMaxDraft); };
  const Job& full = rig.answer(counting(5), -1);
  EXPECT_EQ(full.finish, Finish::ContextFull);
  EXPECT_EQ(full.tokens.size(), 21U);
  EXPECT_EQ(rig.answer(counting(5), 7).generated().size(), 7U);

  const Job& ended = rig.submit({.tokens = counting(5), .end_tokens = full.generated().subspan(3, 1)});
  rig.finish_all();
  EXPECT_EQ(ended.finish, Finish::EndToken);
  EXPECT_EQ(ended.generated().size(), 4U);
}

TEST(Scheduler, WhatCannotRunIsRefusedOrEnded) {
  Rig rig(1, {.context = 20, .prompt_rows = 8});
  EXPECT_THROW(rig.submit({.tokens = counting(21)}), Error);
  EXPECT_THROW(rig.submit({}), Error);
  EXPECT_TRUE(rig.answer(counting(3), 0).generated().empty());

  Sequence other(rig.allocator);  // The only page is held by a sequence that is no job's.
  other.append(counting(1));
  EXPECT_EQ(rig.answer(counting(1)).finish, Finish::ContextFull);
}

}  // namespace
}  // namespace temper
