#include "engine/invariance.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/benchmark.h"

namespace temper {
namespace {

constexpr int kRows = kMaxSequenceDecodeRows;
constexpr int kBystanders = kMaxRunDecodeRows;  // Each fits in a page.
constexpr int kPrefillRows = 70;

// The step in which the subject's rows are computed.
struct Company {
  int sequences = 1;  // The subject included.
  int rows = 1;       // Of each.
  int prefill_rows = 0;

  std::string str() const {
    if (prefill_rows > 0) return "beside a prefill chunk";
    if (rows == 1) return fmt::format("among {} sequences", sequences);
    return fmt::format("in a run of {} rows{}", rows, sequences > 1 ? fmt::format(", among {} such", sequences) : "");
  }
};

constexpr Company kCompanies[] = {{.sequences = 2},
                                  {.sequences = 16},
                                  {.sequences = 17},
                                  {.sequences = 64},
                                  {.prefill_rows = kPrefillRows},
                                  {.rows = 2},
                                  {.rows = 5},
                                  {.rows = 9},
                                  {.rows = 16},
                                  {.sequences = 5, .rows = 3},
                                  {.sequences = 5, .rows = 16}};

// Some bystanders use no adapter, and each of the others one, at a scale of its own.
AdapterScales bystander_adapters(const Model& model, size_t bystander) {
  std::vector<float> scales(model.adapter_count);
  if (!scales.empty() && bystander % 3 != 0) scales[bystander % scales.size()] = -1.0F / static_cast<float>(bystander);
  return AdapterScales(scales);
}

class Checker {
 public:
  Checker(Engine& engine, std::span<const int64_t> depths) : engine_(engine) {
    // The subjects come first, so that each is the others' neighbour, and changes the plan that they run in.
    depths_.assign(depths.begin(), depths.end());
    for (int i = 0; i < kBystanders; ++i) depths_.push_back(1 + i % 3);
    for (size_t i = 0; i < depths_.size(); ++i) {
      sequences_.push_back(engine.new_sequence());
      if (i >= depths.size()) sequences_.back().set_adapters(bystander_adapters(engine.model(), i));
      texts_.push_back(random_tokens(depths_[i] + kRows, engine.model().vocabulary(), i));
    }
    std::vector<StepEntry> prompts;
    prompts.reserve(depths_.size());
    for (size_t i = 0; i < depths_.size(); ++i) {
      prompts.push_back({&sequences_[i], std::span(texts_[i]).first(depths_[i]), RowKind::Prompt, 0});
    }
    engine.step(prompts);
  }

  // The logits, [rows, vocabulary], of the subject's rows in `steps` steps from its depth on. Unless they are
  // `tentative`, a recurrent subject cannot go back there again.
  std::vector<float> logits(size_t subject, const Company& company, int steps, bool tentative) {
    // Cells that an earlier case left with the right values must not hide a failure to store them.
    rewind();
    engine_.step({.sequence = &sequences_[subject], .tokens = std::span(texts_[subject]).first(kRows), .outputs = 0});
    rewind();

    std::vector<float> result;
    for (int step = 0; step < steps; ++step) {
      std::vector<StepEntry> entries;
      for (size_t i = 0; std::ssize(entries) + 1 < company.sequences; ++i) {
        if (i != subject) entries.push_back(next_rows(i, company.rows));
      }
      const int64_t place = std::ssize(entries) / (step + 1);  // Last, and then in the middle.
      entries.insert(entries.begin() + place, next_rows(subject, company.rows));
      for (StepEntry& entry : entries) entry.tentative = tentative;
      Sequence newcomer = engine_.new_sequence();
      const std::vector<Token> prompt = random_tokens(company.prefill_rows, engine_.model().vocabulary(), 0);
      if (!prompt.empty()) entries.push_back({&newcomer, prompt, RowKind::Prompt});

      engine_.step(entries, [&](int64_t output, std::span<const float> row) {
        if (output / company.rows == place) result.insert(result.end(), row.begin(), row.end());
      });
    }
    return result;
  }

 private:
  void rewind() {
    for (size_t i = 0; i < sequences_.size(); ++i) sequences_[i].truncate(depths_[i]);
  }

  StepEntry next_rows(size_t i, int rows) {
    return {&sequences_[i], std::span(texts_[i]).subspan(sequences_[i].length(), rows), RowKind::Decode, rows};
  }

  Engine& engine_;
  std::vector<int64_t> depths_;
  std::vector<Sequence> sequences_;
  std::vector<std::vector<Token>> texts_;
};

std::string first_difference(std::span<const float> alone, std::span<const float> together, int64_t vocabulary) {
  TEMPER_ASSERT(!together.empty() && together.size() <= alone.size());
  for (int64_t i = 0; i < std::ssize(together); ++i) {
    if (std::isfinite(alone[i]) && std::bit_cast<uint32_t>(alone[i]) == std::bit_cast<uint32_t>(together[i])) continue;
    return fmt::format("logit {} of row {} is {}, and alone it is {}", i % vocabulary, i / vocabulary, together[i],
                       alone[i]);
  }
  return {};
}

// One sequence decodes a text plainly, and another verifies drafts of it that go wrong at each place in turn. A
// recurrent state is seen only through what follows, so the rows that are kept go on past the last rejection.
void check_rejections(Engine& engine, std::vector<InvarianceCase>& cases) {
  constexpr int kDrafts = 4;
  const int64_t vocabulary = engine.model().vocabulary();
  const std::vector<Token> text = random_tokens(kPrefillRows + 4 * kRows, vocabulary, 1);
  Sequence plain = engine.new_sequence();
  Sequence drafting = engine.new_sequence();
  for (Sequence* sequence : {&plain, &drafting})
    engine.step({sequence, std::span(text).first(kPrefillRows), RowKind::Prompt, 0});

  for (int right = 0; right <= kDrafts; ++right) {
    std::vector<float> expected;
    std::vector<float> actual;
    const auto keep_in = [](std::vector<float>& logits, int64_t rows) {
      return [&logits, rows](int64_t output, std::span<const float> row) {
        if (output < rows) logits.insert(logits.end(), row.begin(), row.end());
      };
    };
    for (const int kept : {right + 1, kDrafts + 1}) {
      const auto truth = std::span(text).subspan(plain.length(), kDrafts + 1);
      std::vector<Token> guess(truth.begin(), truth.end());
      for (Token& token : std::span(guess).subspan(kept)) token = static_cast<Token>((token + 1) % vocabulary);
      for (int i = 0; i < kept; ++i) engine.step({&plain, truth.subspan(i, 1)}, keep_in(expected, 1));
      engine.step({&drafting, guess, RowKind::Decode, kDrafts + 1}, keep_in(actual, kept));
      drafting.truncate(plain.length());
      if (!engine.model().mtp) continue;
      engine.draft(std::array{DraftEntry{&plain, text[plain.length()], 2}}, keep_in(expected, 2));
      engine.draft(std::array{DraftEntry{&drafting, text[plain.length()], 2}}, keep_in(actual, 2));
    }
    cases.push_back({fmt::format("after {} of {} drafts are accepted", right, kDrafts),
                     first_difference(expected, actual, vocabulary)});
  }
}

}  // namespace

int64_t invariance_context(std::span<const int64_t> depths) {
  int64_t pages = kBystanders + pages_for(kPrefillRows);
  for (const int64_t depth : depths) pages += pages_for(depth + kRows);
  return pages * kPageTokens;
}

int64_t invariance_states(std::span<const int64_t> depths) { return std::ssize(depths) + kBystanders + 1; }

std::vector<InvarianceCase> check_invariance(Engine& engine, std::span<const int64_t> depths) {
  std::vector<InvarianceCase> cases;
  if (engine.model().is_recurrent()) check_rejections(engine, cases);
  Checker checker(engine, depths);
  for (size_t subject = 0; subject < depths.size(); ++subject) {
    TEMPER_ASSERT(depths[subject] >= kRows);
    std::vector<std::vector<float>> together;
    for (const Company& company : kCompanies) {
      together.push_back(checker.logits(subject, company, std::min(2, kRows / company.rows), true));
    }
    const std::vector<float> alone = checker.logits(subject, {}, kRows, false);
    for (size_t i = 0; i < together.size(); ++i) {
      cases.push_back({fmt::format("at depth {}, {}", depths[subject], kCompanies[i].str()),
                       first_difference(alone, together[i], engine.model().vocabulary())});
    }
  }
  return cases;
}

}  // namespace temper
