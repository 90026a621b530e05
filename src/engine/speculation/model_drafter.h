#pragma once

#include <unordered_map>
#include <vector>

#include "engine/engine.h"
#include "engine/prefix_cache.h"
#include "engine/speculation/drafter.h"
#include "files/metadata.h"

namespace temper {

// Throws, naming the first id that differs, unless the two spell their tokens alike. Either may be padded further.
void require_same_vocabulary(const Metadata& target, const Metadata& draft);

// Lets a smaller model with the same vocabulary run ahead. That model reads a job's tokens only when a draft is
// ordered, so it costs nothing while its drafts do not pay.
class ModelDrafter final : public Drafter {
 public:
  static constexpr int64_t kAuditionRows = 32;

  // `engine` is the smaller model's. The counts are those of GeneratorOptions.
  ModelDrafter(Engine& engine, int64_t target_vocabulary, int64_t sequences, int64_t cached_sequences)
      : engine_(engine), target_vocabulary_(target_vocabulary), cache_(engine.pages(), cached_sequences, sequences) {}

  int64_t vocabulary() const override { return engine_.model().vocabulary(); }
  Cost row_cost() const override { return engine_.cost(RowKind::Decode, 1, 1, 1); }
  Audition audition(const Job& job) override;
  Offer offer(const Job& job) override;
  int64_t catch_up(std::span<const Order> orders) override;
  void draft(std::span<const Order> orders) override;
  void forget(const Job& job) override;

 private:
  // Tokens that wait for the next draft's first step, rather than getting a step of their own.
  static constexpr int64_t kMostCarried = 3;

  struct Reader {
    Sequence sequence;
    int64_t agreed = 0;  // Tokens known to be the job's. Later ones are drafts.
    std::vector<Token> fed;
  };

  Reader& reader_of(const Job& job);
  static void drop_wrong_drafts(const Job& job, Reader& reader);
  Token known(Token token) const;
  std::span<const Token> unread(const Job& job, Reader& reader, int64_t count) const;
  bool make_room(int64_t pages);

  Engine& engine_;
  int64_t target_vocabulary_;
  PrefixCache cache_;
  std::unordered_map<const Job*, Reader> readers_;
  std::vector<Order> active_;
  std::vector<StepEntry> entries_;
};

}  // namespace temper
