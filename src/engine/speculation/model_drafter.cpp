#include "engine/speculation/model_drafter.h"

#include <fmt/format.h>

#include <algorithm>

#include "ops/kv_cache.h"

namespace temper {
namespace {

// Without the unused ones that pad its end.
std::span<const std::string> real_tokens(const Metadata& metadata) {
  std::span<const std::string> tokens = metadata.get_strings("tokenizer.ggml.tokens");
  if (!metadata.contains("tokenizer.ggml.token_type")) return tokens;
  const std::vector<int64_t> types = metadata.get_ints("tokenizer.ggml.token_type");
  size_t count = std::min(tokens.size(), types.size());
  while (count > 0 && types[count - 1] == static_cast<int64_t>(TokenType::Unused)) --count;
  return tokens.first(count);
}

std::span<const Token> before_last(const Job& job) { return std::span(job.tokens).first(job.tokens.size() - 1); }

}  // namespace

void require_same_vocabulary(const Metadata& target, const Metadata& draft) {
  const std::span<const std::string> wanted = real_tokens(target);
  const std::span<const std::string> found = real_tokens(draft);
  const auto [in_target, in_draft] = std::ranges::mismatch(wanted, found);
  if (in_target == wanted.end() || in_draft == found.end()) return;
  fail("the draft model has another vocabulary: its token {} is {:?}, and the model's is {:?}",
       in_target - wanted.begin(), *in_draft, *in_target);
}

ModelDrafter::Reader& ModelDrafter::reader_of(const Job& job) {
  if (const auto found = readers_.find(&job); found != readers_.end()) return found->second;
  Sequence sequence = cache_.take(before_last(job), {});
  const int64_t length = sequence.length();
  return readers_.emplace(&job, Reader{std::move(sequence), length}).first->second;
}

// A token that only the target's padding has is read as token 0.
Token ModelDrafter::known(Token token) const { return token < vocabulary() ? token : 0; }

std::span<const Token> ModelDrafter::unread(const Job& job, Reader& reader, int64_t count) const {
  reader.fed.clear();
  for (const Token token : std::span(job.tokens).subspan(reader.agreed, count)) reader.fed.push_back(known(token));
  reader.agreed += count;
  return reader.fed;
}

void ModelDrafter::drop_wrong_drafts(const Job& job, Reader& reader) {
  const int64_t agreed = std::min<int64_t>(reader.agreed, std::ssize(before_last(job)));
  const int64_t right = common_prefix(before_last(job).subspan(agreed), reader.sequence.tokens().subspan(agreed));
  reader.sequence.truncate(agreed + right);
  reader.agreed = reader.sequence.length();
}

// It reads only the job's end, after its first token, on which models lean. Padding lets one plan serve every job.
Audition ModelDrafter::audition(const Job& job) {
  if (engine_.pages().free_states() == 0 || !cache_.make_room(1)) return {};
  const int64_t rows = std::min(kAuditionRows, engine_.options().context);
  const std::span<const Token> end = std::span(job.tokens).last(std::min<size_t>(job.tokens.size(), rows));
  std::vector<Token> text(rows);
  std::ranges::transform(end, text.begin(), [this](Token token) { return known(token); });
  text[0] = known(job.tokens[0]);

  Sequence sequence = engine_.new_sequence();
  const std::span<const Token> guesses = engine_.step({&sequence, text, RowKind::Prompt, rows});
  Audition result{.guesses = static_cast<int>(end.size()) - 1};
  for (int i = 0; i < result.guesses; ++i) result.right += guesses[i] == end[i + 1];
  return result;
}

Offer ModelDrafter::offer(const Job& job) {
  Reader& reader = reader_of(job);
  drop_wrong_drafts(job, reader);
  const int64_t backlog = std::ssize(before_last(job)) - reader.agreed;
  const int64_t carried = backlog < kMostCarried ? backlog : 0;
  // A recurrent model can take back no more rows than one step may have.
  const int64_t most = std::min<int64_t>(kMaxDraft, kMaxSequenceDecodeRows - carried);
  return {.most = static_cast<int>(most), .backlog = backlog - carried};
}

// Jobs that are not in this step give way after the prefix cache.
bool ModelDrafter::make_room(int64_t pages) {
  if (cache_.make_room(pages)) return true;
  std::erase_if(readers_, [](const auto& reader) { return reader.first->rows == 0; });
  return engine_.pages().free_pages() >= pages;
}

int64_t ModelDrafter::catch_up(std::span<const Order> orders) {
  int64_t read = 0;
  for (const Order& order : orders) {
    const Job& job = *order.job;
    // Another job may have read the same prompt since this one looked.
    const int64_t worth_taking = reader_of(job).agreed + kPageTokens;
    if (std::ssize(job.tokens) > worth_taking && cache_.match(before_last(job), {}).usable >= worth_taking) forget(job);
    Reader& reader = reader_of(job);
    const int64_t backlog = std::ssize(job.tokens) - 1 - reader.agreed;
    const int64_t rows = std::min(backlog, engine_.options().chunk_rows - read);
    if (backlog < kMostCarried || rows == 0 || !make_room(reader.sequence.pages_to_append(backlog))) continue;
    engine_.step({&reader.sequence, unread(job, reader, rows), RowKind::Prompt});
    if (rows >= kPageTokens) cache_.keep_fork(reader.sequence);
    read += rows;
  }
  return read;
}

void ModelDrafter::draft(std::span<const Order> orders) {
  active_.clear();
  entries_.clear();
  int64_t promised_pages = 0;
  for (const auto& [job, count] : orders) {
    Reader& reader = reader_of(*job);
    const int64_t rows = std::ssize(job->tokens) - reader.agreed;
    const int64_t pages = reader.sequence.pages_to_append(rows + count - 1);
    if (rows > kMostCarried || !make_room(promised_pages + pages)) continue;
    promised_pages += pages;
    active_.push_back({job, count});
    entries_.push_back(
        {.sequence = &reader.sequence, .tokens = unread(*job, reader, rows), .sampler = job->draft_sampler});
  }

  while (!active_.empty()) {
    const std::span<const Token> drawn = engine_.step(entries_);
    size_t kept = 0;
    for (size_t i = 0; i < active_.size(); ++i) {
      if (drawn[i] >= target_vocabulary_) continue;
      Job& job = *active_[i].job;
      job.draft.push_back(drawn[i]);
      if (job.drafts() == active_[i].count) continue;
      active_[kept] = active_[i];
      entries_[kept] = entries_[i];
      entries_[kept].tentative = true;
      entries_[kept++].tokens = std::span(job.draft).last(1);
    }
    active_.resize(kept);
    entries_.resize(kept);
  }
}

void ModelDrafter::forget(const Job& job) {
  auto reader = readers_.extract(&job);
  if (!reader || job.finish == Finish::Failed) return;
  drop_wrong_drafts(job, reader.mapped());
  cache_.keep(std::move(reader.mapped().sequence), job.prompt_length);
}

}  // namespace temper
