#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "dispatch/devices.h"
#include "engine/benchmark.h"
#include "engine/engine.h"
#include "models/architecture.h"
#include "tiny_checkpoint.h"

namespace temper {
namespace {

using Floats = std::vector<float>;

class RecurrentTest : public testing::Test {
 protected:
  Engine start(int64_t states, const Model& of) {
    return {of, *backend, selector, {.context = 1024, .chunk_rows = 50, .states = states}};
  }

  void prefill(Engine& engine, Sequence& sequence, int64_t count) const {
    engine.step({&sequence, std::span(text).subspan(sequence.length(), count), RowKind::Prompt, 0});
  }

  StepEntry next(Sequence& sequence, int64_t count, bool tentative = false) const {
    return {&sequence, std::span(text).subspan(sequence.length(), count), RowKind::Decode, count, nullptr, tentative};
  }

  static LogitsReader append_to(Floats& logits) {
    return [&logits](int64_t, std::span<const float> row) { logits.insert(logits.end(), row.begin(), row.end()); };
  }

  // The logits of two drafts and then of two rows, which tell all that a sequence remembers.
  Floats future(Engine& engine, Sequence& sequence) const {
    Floats logits;
    engine.draft(std::array{DraftEntry{&sequence, text[sequence.length()], 2}}, append_to(logits));
    engine.step(next(sequence, 2), append_to(logits));
    return logits;
  }

  // The same, of a sequence that never forked or went back.
  Floats plain_future(int64_t prompt_rows, int64_t decode_rows) {
    Engine engine = start(1, model);
    Sequence sequence = engine.new_sequence();
    prefill(engine, sequence, prompt_rows);
    for (; decode_rows > 0; --decode_rows) engine.step(next(sequence, 1));
    return future(engine, sequence);
  }

  Checkpoint checkpoint = tiny_hybrid_checkpoint();
  Model model = load_model(checkpoint, {}, WithMtp::Yes);
  std::unique_ptr<Backend> backend = open_device("cpu", {.threads = 1});
  CostModelSelector selector;
  std::vector<Token> text = random_tokens(200, kVocabulary, 1);
};

TEST_F(RecurrentTest, GoesBackWithinItsLastStepAndNoFurther) {
  Engine engine = start(1, model);
  for (int kept = 0; kept <= kMaxSequenceDecodeRows; ++kept) {
    Sequence sequence = engine.new_sequence();
    prefill(engine, sequence, 55);
    engine.step(next(sequence, kMaxSequenceDecodeRows));
    sequence.truncate(55 + kept);
    ASSERT_EQ(sequence.length(), 55 + kept);
    EXPECT_EQ(future(engine, sequence), plain_future(55, kept)) << kept;
    sequence.truncate(55 + kept - 1);
    EXPECT_EQ(sequence.length(), 0);
    EXPECT_EQ(engine.pages().free_states(), 1);
  }
}

TEST_F(RecurrentTest, TentativeStepsCanBeDroppedAsFarAsTheLogGoes) {
  Engine engine = start(1, model);
  Sequence sequence = engine.new_sequence();
  prefill(engine, sequence, 10);
  for (int step = 0; step < kLogRows + 3; ++step) engine.step(next(sequence, 1, true));
  EXPECT_FALSE(sequence.state().reaches(12));
  sequence.truncate(13);
  EXPECT_EQ(future(engine, sequence), plain_future(10, 3));
}

TEST_F(RecurrentTest, ForksShareAStateUntilTheyMoveEvenInOneStepWithNoSlotToSpare) {
  Engine engine = start(3, model);
  Sequence first = engine.new_sequence();
  prefill(engine, first, 61);
  engine.step(next(first, 5));
  Sequence second = first.fork(66);  // Within the log, at the end of the page.
  Sequence third = second.fork(64);
  EXPECT_EQ(third.length(), 64);
  EXPECT_EQ(engine.pages().slots().high_water(), 1);
  EXPECT_EQ(engine.pages().free_states(), 0);

  engine.step(std::array{next(second, 1), next(first, 2), next(third, 3)});
  EXPECT_EQ(future(engine, first), plain_future(61, 7));
  EXPECT_EQ(future(engine, second), plain_future(61, 4));
  EXPECT_EQ(future(engine, third), plain_future(61, 6));
  EXPECT_EQ(first.fork(64).length(), 0);
}

TEST_F(RecurrentTest, AForkServesAgainAfterItsParentHasMovedOn) {
  Engine engine = start(3, model);
  Sequence first = engine.new_sequence();
  prefill(engine, first, 64);
  const Sequence kept = first.fork(64);
  prefill(engine, first, 100);
  for (const int more : {0, 1, 17}) {
    Sequence again = kept.fork(64);
    if (more > 0) prefill(engine, again, more);
    EXPECT_EQ(future(engine, again), plain_future(64 + more, 0)) << more;
  }
}

TEST_F(RecurrentTest, RefusesASequenceThatItHasNoStateFor) {
  Engine engine = start(1, model);
  Sequence first = engine.new_sequence();
  Sequence second = engine.new_sequence();
  prefill(engine, first, 3);
  EXPECT_THAT([&] { prefill(engine, second, 3); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("only 1 sequences")));
  EXPECT_EQ(future(engine, first), plain_future(3, 0));
}

TEST_F(RecurrentTest, DraftsOfSeveralSequencesAreThoseOfEachAlone) {
  Engine engine = start(3, model);
  std::array sequences = {engine.new_sequence(), engine.new_sequence(), engine.new_sequence()};
  std::vector<DraftEntry> entries;
  std::vector<Token> alone;
  for (int i = 0; i < 3; ++i) {
    prefill(engine, sequences[i], 62 + i);
    entries.push_back({&sequences[i], text[i], std::array{2, 0, 5}[i]});
    std::ranges::copy(engine.draft({&entries.back(), 1}), std::back_inserter(alone));
  }
  const int64_t free_pages = engine.pages().free_pages();
  EXPECT_THAT(alone, testing::SizeIs(7));
  EXPECT_TRUE(std::ranges::equal(engine.draft(entries), alone));
  EXPECT_EQ(engine.pages().free_pages(), free_pages);
  EXPECT_EQ(sequences[2].length(), 64);
}

TEST_F(RecurrentTest, TheMtpBlockChangesNoLogit) {
  const Model without = load_model(checkpoint);
  std::array<Floats, 2> logits;
  for (int i = 0; i < 2; ++i) {
    Engine engine = start(1, i == 0 ? model : without);
    Sequence sequence = engine.new_sequence();
    engine.step({&sequence, std::span(text).first(70), RowKind::Prompt}, append_to(logits[i]));
    engine.step(next(sequence, 3), append_to(logits[i]));
  }
  EXPECT_EQ(logits[0], logits[1]);
}

}  // namespace
}  // namespace temper
