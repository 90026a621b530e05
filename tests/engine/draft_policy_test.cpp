// The choice of draft lengths, on simulated machines.

#include "engine/speculation/draft_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <random>
#include <set>

#include "engine/speculation/ngram_drafter.h"

namespace temper {
namespace {

// Times are in plain steps of one sequence.
struct Machine {
  std::function<double(int rows)> step;
  double draft = 0;
  double backlog = 0;  // For each token that the drafter did not see.
};

double gpu_step(int rows) { return 0.96 + 0.04 * std::bit_ceil(static_cast<unsigned>(rows)); }
double cpu_step(int rows) { return 0.7 + 0.3 * rows; }

const std::vector<Machine> kMachines = {{gpu_step}, {gpu_step, 0.1},        {gpu_step, 0.4, 0.005}, {gpu_step, 1, 0.01},
                                        {cpu_step}, {cpu_step, 0.15, 0.03}, {cpu_step, 1, 0.2}};

// Tokens a second, against plain decoding. Timings have noise and stalls, and the first of each width is slow.
// The drafter has not read the prompt, and the policy is not told the reply's length.
double gain(const Machine& machine, const std::function<double(int token)>& acceptance, int length, int jobs = 1,
            int prompt = 0) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::uniform_real_distribution<double> uniform;
  const auto as_measured = [&](double time) {
    return time * (uniform(random) < 0.02 ? 5 : 1 + 0.05 * uniform(random));
  };
  const bool has_a_model = machine.backlog > 0;
  DraftPolicy policy(has_a_model ? machine.draft : 0);
  if (has_a_model) policy.add_prompt_time(prompt, prompt * machine.backlog / machine.draft);
  bool awaits_audition = has_a_model;
  std::vector<Acceptance> records(jobs);
  std::vector<int64_t> backlogs(jobs, has_a_model ? prompt : 0);
  std::set<int> compiled;
  double total = 0;
  int tokens = 0;
  while (tokens < length * jobs) {
    std::vector<Bid> bids(jobs);
    for (int i = 0; i < jobs; ++i) {
      bids[i] = {.offer = {.most = kMaxDraft, .backlog = backlogs[i]}, .horizon = 512, .own = &records[i]};
    }
    if (policy.choose(jobs, bids) && std::exchange(awaits_audition, false)) {
      constexpr int kGuesses = 31;
      policy.add_audition({kGuesses, static_cast<int>(kGuesses * acceptance(0) / 2)});
      total += machine.draft + kGuesses * machine.backlog;
      policy.choose(jobs, bids);
    }
    const int longest = std::ranges::max(bids, {}, &Bid::count).count;
    int rows = jobs;
    int64_t read = 0;
    for (int i = 0; i < jobs; ++i) {
      rows += bids[i].count;
      if (bids[i].count > 0) read += std::exchange(backlogs[i], 0);
      if (bids[i].count == 0 && has_a_model) ++backlogs[i];
    }
    const double reading = read > 0 ? machine.draft + static_cast<double>(read) * machine.backlog : 0;
    if (longest > 0) policy.add_draft_time(longest, as_measured(longest * machine.draft));
    if (read > 0) policy.add_backlog_time(read, as_measured(reading));
    policy.add_step_time(rows, as_measured(machine.step(rows)) + (compiled.insert(rows).second ? 10 : 0));
    total += reading + longest * machine.draft + machine.step(rows);
    for (const Bid& bid : bids) {
      int accepted = 0;
      while (accepted < bid.count && uniform(random) < acceptance(tokens / jobs)) ++accepted;
      if (bid.count > 0) policy.add_outcome(bid, bid.count, accepted);
      tokens += accepted + 1;
    }
  }
  return tokens / total * machine.step(jobs) / jobs;
}

double best_fixed_gain(const Machine& machine, double acceptance, int jobs) {
  double best = 1;
  for (int drafts = 1; drafts <= kMaxDraft && jobs * (drafts + 1) <= kMaxRunDecodeRows; ++drafts) {
    const double tokens = (1 - std::pow(acceptance, drafts + 1)) / (1 - acceptance);
    best = std::max(best, tokens * machine.step(jobs) / (machine.step(jobs * (drafts + 1)) + drafts * machine.draft));
  }
  return best;
}

TEST(DraftPolicy, AUselessDraftCostsLittle) {
  for (size_t i = 0; i < kMachines.size(); ++i) {
    for (const int jobs : {1, 8}) EXPECT_GT(gain(kMachines[i], [](int) { return 0; }, 500, jobs), 0.96) << i;
  }
}

TEST(DraftPolicy, AUselessDraftModelNeverReadsThePromptOfAShortReply) {
  for (size_t i = 0; i < kMachines.size(); ++i) {
    const Machine& machine = kMachines[i];
    if (machine.backlog == 0) continue;
    const double audition = machine.draft + 31 * machine.backlog;
    for (const int prompt : {14, 2048}) {
      EXPECT_LT(16 / gain(machine, [](int) { return 0; }, 16, 1, prompt), 16.01 + audition) << i;
    }
  }
}

TEST(DraftPolicy, AGoodDraftModelReadsALongPromptAtOnce) {
  for (const Machine& machine : {kMachines[2], kMachines[5]}) {
    const double ideal = 500 / (500 / best_fixed_gain(machine, 0.9, 1) + 2048 * machine.backlog);
    EXPECT_GT(gain(machine, [](int) { return 0.9; }, 500, 1, 2048), 0.88 * ideal);
  }
}

TEST(DraftPolicy, ComesNearTheBestFixedLength) {
  for (size_t i = 0; i < kMachines.size(); ++i) {
    for (const int jobs : {1, 8}) {
      for (const double acceptance : {0.3, 0.6, 0.8, 0.95}) {
        EXPECT_GT(gain(
                      kMachines[i], [&](int) { return acceptance; }, 3000, jobs),
                  0.88 * best_fixed_gain(kMachines[i], acceptance, jobs))
            << "machine " << i << ", " << jobs << " jobs, acceptance " << acceptance;
      }
    }
  }
}

TEST(DraftPolicy, ComesBackWhenDraftsTurnGood) {
  const auto late = [](int token) { return token < 300 ? 0 : 0.9; };
  EXPECT_GT(gain(kMachines[1], late, 2000), 1.8);
  EXPECT_GT(gain(kMachines[4], late, 2000), 1.3);
}

TEST(DraftPolicy, OutlastsABadPassageWhenCatchingUpIsDear) {
  EXPECT_GT(gain(kMachines[5], [](int token) { return token > 200 && token < 300 ? 0 : 0.9; }, 2000), 1.3);
}

TEST(DraftPolicy, KeepsToTheBounds) {
  DraftPolicy policy;
  Acceptance record;
  for (int step = 0; step < 200; ++step) {
    Bid bid{.offer = {.most = 5}, .least = 2, .own = &record};
    policy.choose(1, {&bid, 1});
    policy.add_step_time(1 + bid.count, cpu_step(1 + bid.count));
    policy.add_outcome(bid, bid.count, step < 100 ? bid.count : 0);
    ASSERT_TRUE(bid.count >= 2 && bid.count <= 5);
    if (step % 100 == 99) {
      EXPECT_EQ(bid.count, step < 100 ? 5 : 2);
    }
  }
}

TEST(NgramDrafter, CopiesWhatFollowedTheLongestMatch) {
  NgramDrafter drafter(100);
  const auto guess = [&](Job& job) {
    job.draft.clear();
    const Order order{&job, 4};
    if (drafter.offer(job).most > 0) drafter.draft({&order, 1});
    return job.draft;
  };
  using Tokens = std::vector<Token>;
  Job job{.tokens = {1, 2, 3, 10, 11, 12, 13, 9, 2, 3, 20, 21, 22, 23, 1}};
  EXPECT_EQ(guess(job), Tokens());
  job.tokens.insert(job.tokens.end(), {2, 3});
  EXPECT_EQ(guess(job), Tokens({10, 11, 12, 13}));
  job.tokens.insert(job.tokens.end(), 3000, 50);  // The index grows.
  job.tokens.insert(job.tokens.end(), {9, 2, 3});
  EXPECT_EQ(guess(job), Tokens({20, 21, 22, 23}));
  job.tokens.insert(job.tokens.end(), {7, 8, 7, 8});
  EXPECT_EQ(guess(job), Tokens({7, 8, 7, 8}));
}

}  // namespace
}  // namespace temper
