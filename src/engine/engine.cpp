#include "engine/engine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/math.h"
#include "ops/buckets.h"

namespace temper {
namespace {

int64_t power_of_two_above(int64_t value) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value))); }

int64_t kv_bucket(int64_t kv_length, int64_t context) {
  return std::min(kv_length_bound(kv_length), pages_for(context) * kPageTokens);
}

// A multiple of three words, so that it holds whole adjustments.
int64_t tail_bucket(int64_t words) { return coarse_bucket(words, 3 * 8192); }

// A chunk in the middle of a prompt computes one output that nobody reads, and so shares the last chunk's plan.
int64_t outputs_bucket(int64_t outputs) { return outputs <= 64 ? power_of_two_above(outputs) : round_up(outputs, 64); }

}  // namespace

Engine::Engine(const Model& model, Backend& backend, Selector& selector, const EngineOptions& options)
    : model_(model),
      backend_(backend),
      options_(options),
      pages_(pages_for(options.context), model.is_recurrent() ? options.states : 0),
      pool_(model, backend, options.kv_types, pages_.capacity()),
      states_(model, backend, pages_, most_rows(backend, options.chunk_rows)),
      programs_(model, backend, selector, pool_, states_, options.chunk_rows) {
  const int64_t rows = backend.padded_rows(1, RowKind::Decode);
  PlanShape shape{.rows = rows,
                  .sequences = 1,
                  .sequence_rows = 1,
                  .kv_length = kv_bucket(1, options.context),
                  .outputs = rows,
                  .every_row = true,
                  .adapted = model.adapter_count > 0,
                  .tail_words = tail_bucket(1)};
  programs_.prepare(shape);
  shape.stage = Stage::Draft;
  if (model.mtp) programs_.prepare(shape);
}

void Engine::require_known(std::span<const Token> tokens, const AdapterScales& adapters) const {
  const int64_t vocabulary = model_.vocabulary();
  for (const Token token : tokens) {
    require(token >= 0 && token < vocabulary, "there is no token {}: the vocabulary has {}", token, vocabulary);
  }
  require(std::ssize(adapters) <= model_.adapter_count, "there is no adapter {}: the model has {}",
          std::ssize(adapters) - 1, model_.adapter_count);
}

void Engine::validate(std::span<const StepEntry> entries) const {
  int64_t new_pages = 0;
  int64_t new_states = 0;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    const int64_t rows = std::ssize(entry->tokens);
    TEMPER_ASSERT(rows > 0 && entry->outputs >= 0 && entry->outputs <= rows);
    TEMPER_ASSERT(entry->kind == RowKind::Prompt || rows <= kMaxSequenceDecodeRows);
    TEMPER_ASSERT(std::ranges::find(entries.begin(), entry, entry->sequence, &StepEntry::sequence) == entry);
    require_prompt_fits(entry->sequence->length() + rows, options_.context);
    require_known(entry->tokens, entry->sequence->adapters());
    new_pages += entry->sequence->pages_to_append(rows);
    new_states += entry->sequence->length() == 0 ? 1 : 0;
  }
  require(new_states <= pages_.free_states(), "there is room for the states of only {} sequences", options_.states);
  require_pages(new_pages);
}

void Engine::require_pages(int64_t count) const {
  require(count <= pages_.free_pages(), "the KV cache of {} tokens is full; raise -c", options_.context);
}

std::span<const Token> Engine::step(std::span<const StepEntry> entries, const LogitsReader& read_logits,
                                    std::function<void()> meanwhile) {
  validate(entries);
  meanwhile_ = std::move(meanwhile);
  int64_t outputs = 0;
  for (const StepEntry& entry : entries) {
    entry.sequence->append(entry.tokens);
    outputs += entry.outputs;
  }
  try {
    drawn_.resize(outputs);
    pool_.commit(pages_.high_water());
    for (RunSplitter runs(entries, options_.chunk_rows); runs.next(pieces_);) {
      for (std::span<const Piece> rest = pieces_; !rest.empty();) {
        const size_t count = states_.advance(rest, inputs_.state());
        run(rest.first(count), read_logits);
        rest = rest.subspan(count);
      }
    }
  } catch (...) {
    meanwhile_ = nullptr;
    for (const StepEntry& entry : entries) {
      entry.sequence->truncate(pages_.recurrent() ? 0 : entry.sequence->length() - std::ssize(entry.tokens));
    }
    throw;
  }
  return drawn_;
}

std::span<const Token> Engine::draft(std::span<const DraftEntry> entries, const LogitsReader& read_logits) {
  TEMPER_ASSERT(model_.mtp);
  int64_t outputs = 0;
  int64_t new_pages = 0;
  for (const DraftEntry& entry : entries) {
    TEMPER_ASSERT(entry.count >= 0 && entry.sequence->length() > 0);
    require_known({&entry.token, 1}, entry.sequence->adapters());
    require_prompt_fits(entry.sequence->length() + entry.count, options_.context);
    new_pages += entry.sequence->pages_to_append(entry.count);
    outputs += entry.count;
  }
  require_pages(new_pages);
  drawn_.resize(outputs);
  const auto restore = [&] {
    for (const DraftEntry& entry : entries) entry.sequence->truncate(entry.sequence->state().length());
  };
  try {
    outputs = 0;
    for (std::span<const DraftEntry> rest = entries; !rest.empty();) {
      const std::span<const DraftEntry> group = rest.first(std::min<size_t>(rest.size(), kMaxRunDecodeRows));
      draft_together(group, outputs, read_logits);
      for (const DraftEntry& entry : group) outputs += entry.count;
      rest = rest.subspan(group.size());
    }
  } catch (...) {
    restore();
    throw;
  }
  restore();
  return drawn_;
}

// Each run has one row of every entry that wants more. The guesses are appended, for their pages and their samplers.
void Engine::draft_together(std::span<const DraftEntry> entries, int64_t first_output,
                            const LogitsReader& read_logits) {
  std::array<StepEntry, kMaxRunDecodeRows> rows;
  for (int64_t turn = 0; turn < std::ranges::max(entries, {}, &DraftEntry::count).count; ++turn) {
    pieces_.clear();
    inputs_.state().clear();
    int64_t output = first_output + turn;
    for (int32_t lane = 0; lane < std::ssize(entries); output += entries[lane++].count) {
      const auto& [sequence, token, count, sampler] = entries[lane];
      if (turn >= count) continue;
      rows[lane] = {.sequence = sequence, .sampler = sampler};
      pieces_.push_back({.entry = &rows[lane],
                         .first_position = sequence->length(),
                         .rows = 1,
                         .outputs = 1,
                         .first_output = output});
      sequence->append({turn == 0 ? &token : &drawn_[output - 1], 1});
      states_.add_draft(*sequence, lane, turn == 0, inputs_.state());
    }
    pool_.commit(pages_.high_water());
    run(pieces_, read_logits, true);
  }
}

void Engine::run(std::span<const Piece> pieces, const LogitsReader& read_logits, bool drafts) {
  const RowKind kind = pieces.front().entry->kind;
  inputs_.set_rows(pieces);
  const std::span<const RunInputs::Output> outputs = inputs_.outputs();
  PlanShape shape = shape_of_inputs(kind);
  if (drafts) shape.stage = Stage::Draft;
  if (shape.stage != Stage::Body) inputs_.set_rules(outputs);
  shape.tail_words = tail_bucket(inputs_.tail_words());
  programs_.run(shape, inputs_);
  if (meanwhile_) std::exchange(meanwhile_, {})();
  if (shape.stage != Stage::Body) return collect(outputs, read_logits);

  for (int64_t first = 0; first < std::ssize(outputs); first += kSliceOutputs) {
    const int64_t count = std::min(kSliceOutputs, std::ssize(outputs) - first);
    inputs_.set_slice(first, count);
    inputs_.set_rules(outputs.subspan(first, count));
    programs_.run({.stage = Stage::Head,
                   .kind = kind,
                   .outputs = outputs_bucket(count),
                   .adapted = shape.adapted,
                   .tail_words = tail_bucket(inputs_.tail_words())},
                  inputs_);
    collect(outputs.subspan(first, count), read_logits);
  }
}

PlanShape Engine::shape_of_inputs(RowKind kind) const {
  const std::span<const SequenceSpan> spans = inputs_.sequences();
  const int64_t rows = backend_.padded_rows(inputs_.rows(), kind);
  const int64_t wanted = std::ssize(inputs_.outputs());
  const bool every_row = wanted == inputs_.rows() && (kind == RowKind::Decode || outputs_bucket(wanted) >= rows);
  const int64_t outputs = every_row ? rows : std::min(outputs_bucket(wanted), rows);
  const int64_t most_rows = std::ranges::max(spans, {}, &SequenceSpan::row_count).row_count;
  return {.stage = outputs <= kSliceOutputs ? Stage::Whole : Stage::Body,
          .kind = kind,
          .rows = rows,
          .sequences = std::min(power_of_two_above(std::ssize(spans)), rows),
          .sequence_rows = std::min(power_of_two_above(most_rows), rows),
          .kv_length = kv_bucket(std::ranges::max(spans, {}, &SequenceSpan::kv_length).kv_length, options_.context),
          .outputs = outputs,
          .every_row = every_row,
          .adapted = std::ranges::any_of(inputs_.row_adapters(), &AdapterScales::any)};
}

void Engine::collect(std::span<const RunInputs::Output> outputs, const LogitsReader& read_logits) {
  if (outputs.empty()) return;
  std::array<Token, kSliceOutputs> tokens;
  programs_.read_tokens(std::span(tokens).first(outputs.size()));
  programs_.report_logprobs(outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    drawn_[outputs[i].index] = tokens[i];
    if (!read_logits) continue;
    logits_.resize(model_.vocabulary());
    programs_.read_logits(static_cast<int64_t>(i), logits_);
    read_logits(outputs[i].index, logits_);
  }
}

Cost Engine::cost(RowKind kind, int64_t sequences, int64_t rows, int64_t kv_length) const {
  return programs_.cost({.kind = kind,
                         .rows = sequences * rows,
                         .sequences = sequences,
                         .sequence_rows = rows,
                         .kv_length = kv_length,
                         .outputs = sequences,
                         .every_row = rows == 1,
                         .adapted = options_.adapters.any(),
                         .tail_words = tail_bucket(1)});
}

}  // namespace temper
