#include "engine/programs.h"

#include <algorithm>
#include <array>

#include "core/log.h"
#include "models/mtp.h"
#include "ops/gather.h"
#include "ops/latent_forms.h"
#include "ops/sample.h"

namespace temper {
namespace {

constexpr size_t kMaxCompiled = 48;

}  // namespace

int64_t most_rows(const Backend& backend, int64_t chunk_rows) {
  return std::max({backend.padded_rows(chunk_rows, RowKind::Prompt),
                   backend.padded_rows(kMaxRunDecodeRows, RowKind::Decode), kSliceOutputs});
}

Programs::Programs(const Model& model, Backend& backend, Selector& selector, const KvPool& pool,
                   const StatePool& states, int64_t chunk_rows)
    : model_(model),
      backend_(backend),
      selector_(selector),
      pool_(pool),
      states_(states),
      hidden_(
          backend.reserve(size_bytes(DType::F32, backend.padded_rows(chunk_rows, RowKind::Prompt) * model.width()))),
      logits_(backend.reserve(size_bytes(DType::F32, kSliceOutputs * model.vocabulary()))),
      tokens_(backend.allocate(size_bytes(DType::I32, kSliceOutputs))),
      top_tokens_(backend.allocate(size_bytes(DType::I32, kSliceOutputs * kMaxTopTokens))),
      logprobs_(backend.allocate(size_bytes(DType::F32, kSliceOutputs * (1 + kMaxTopTokens)))),
      row_gains_(model, backend, most_rows(backend, chunk_rows)),
      output_gains_(model, backend, most_rows(backend, chunk_rows)) {}

void Programs::run(const PlanShape& shape, RunInputs& inputs) {
  const Compiled& compiled = find(shape);
  compiled.inputs->write(0, inputs.pack(shape));
  if (shape.adapted) {
    row_gains_.set(inputs.row_adapters());
    if (!shape.every_row) output_gains_.set(inputs.wanted_adapters());
  }
  compiled.program->run();
}

void Programs::read_tokens(std::span<Token> tokens) { tokens_->read(0, std::as_writable_bytes(tokens)); }

void Programs::report_logprobs(std::span<const RunInputs::Output> outputs) {
  const auto wants = [](const RunInputs::Output& at) {
    return at.entry->sampler && at.entry->sampler->wants_logprobs();
  };
  if (std::ranges::none_of(outputs, wants)) return;
  std::array<std::array<Token, kMaxTopTokens>, kSliceOutputs> top_tokens;
  std::array<std::array<float, 1 + kMaxTopTokens>, kSliceOutputs> logprobs;
  top_tokens_->read(0, std::as_writable_bytes(std::span(top_tokens).first(outputs.size())));
  logprobs_->read(0, std::as_writable_bytes(std::span(logprobs).first(outputs.size())));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Sampler* sampler = outputs[i].entry->sampler;
    if (sampler) sampler->report(outputs[i].position + 1, top_tokens[i].data(), logprobs[i].data());
  }
}

void Programs::read_logits(int64_t output, std::span<float> logits) {
  logits_->read(size_bytes(DType::F32, output * model_.vocabulary()), std::as_writable_bytes(logits));
}

const Programs::Compiled& Programs::find(const PlanShape& shape) {
  if (const auto found = std::ranges::find(compiled_, shape, &Compiled::shape); found != compiled_.end()) {
    std::rotate(compiled_.begin(), found, found + 1);
    return compiled_.front();
  }
  log_debug("compiling a {} plan: {} rows, {} sequences, {} positions, {} outputs",
            shape.kind == RowKind::Decode ? "decode" : "prompt", shape.rows, shape.sequences, shape.kv_length,
            shape.outputs);
  if (compiled_.size() == kMaxCompiled) compiled_.pop_back();
  if (shape.stage == Stage::Body) {
    hidden_->commit(size_bytes(DType::F32, shape.outputs * model_.width()));
  } else {
    logits_->commit(size_bytes(DType::F32, shape.outputs * model_.vocabulary()));
  }
  const std::shared_ptr<Buffer> inputs = allocate_inputs(shape);
  return *compiled_.insert(compiled_.begin(), {shape, inputs, backend_.compile(record(shape, inputs), selector_)});
}

std::shared_ptr<Buffer> Programs::allocate_inputs(const PlanShape& shape) const {
  return backend_.allocate(size_bytes(DType::I32, InputLayout(shape).total));
}

Plan Programs::record(const PlanShape& shape, const std::shared_ptr<Buffer>& inputs) const {
  Plan plan(shape.kind);
  const InputLayout layout(shape);
  const auto input = [&](int64_t word, const Shape& extents) {
    return plan.bind(inputs, size_bytes(DType::I32, word), DType::I32, extents);
  };
  const auto hidden_states = [&](int64_t rows) { return plan.bind(hidden_, 0, DType::F32, {rows, model_.width()}); };
  const Value wanted_rows = shape.every_row ? Value{} : input(layout.wanted_rows, {shape.outputs});
  const Value output_gains =
      shape.adapted ? (shape.every_row ? row_gains_ : output_gains_).bind(plan, shape.outputs) : Value{};

  const Value logits =
      shape.stage == Stage::Body ? Value{} : plan.bind(logits_, 0, DType::F32, {shape.outputs, model_.vocabulary()});

  if (shape.stage == Stage::Head) {
    const int64_t capacity = hidden_->size() / size_bytes(DType::F32, model_.width());
    const Value hidden = plan.add(Gather{.table = hidden_states(capacity), .indices = wanted_rows});
    model_.record_head(plan, hidden, output_gains, logits);
  } else {
    const std::vector<KvCache> caches = pool_.bind(plan);
    Pass pass{.plan = plan,
              .tokens = input(layout.tokens, {shape.rows}),
              .positions = input(layout.positions, {shape.rows}),
              .slots = input(layout.slots, {shape.rows}),
              .batch = {.sequences = input(layout.sequences, {shape.sequences, kWordsOf<SequenceSpan>}),
                        .pages = input(layout.tail, {shape.tail_words}),
                        .max_sequence_rows = shape.sequence_rows,
                        .max_kv_length = shape.kv_length},
              .caches = caches,
              .wanted_rows = wanted_rows,
              .gains = shape.adapted ? row_gains_.bind(plan, shape.rows) : Value{},
              .output_gains = output_gains,
              .state = {.sequences = input(layout.states, {shape.sequences, kWordsOf<StateSpan>}),
                        .own_rows = input(layout.own_rows, {shape.rows}),
                        .previous_rows = input(layout.previous_rows, {shape.rows})}};
    states_.bind(plan, pass.state);
    if (shape.stage == Stage::Body) {
      model_.record_body(pass, hidden_states(shape.outputs));
      return plan;
    }
    if (shape.stage == Stage::Draft) {
      model_.mtp->record_draft(pass, logits);
    } else {
      model_.record_head(plan, model_.record_body(pass), output_gains, logits);
    }
  }

  constexpr int64_t kAdjustmentWords = kWordsOf<LogitAdjustment>;
  plan.add(Sample{.logits = logits,
                  .rules = input(layout.rules, {shape.outputs, kWordsOf<SampleRule>}),
                  .adjustments = input(layout.tail, {shape.tail_words / kAdjustmentWords, kAdjustmentWords}),
                  .masks = input(layout.tail, {shape.tail_words}),
                  .top_tokens = plan.bind(top_tokens_, 0, DType::I32, {shape.outputs, kMaxTopTokens}),
                  .logprobs = plan.bind(logprobs_, 0, DType::F32, {shape.outputs, 1 + kMaxTopTokens}),
                  .out = plan.bind(tokens_, 0, DType::I32, {shape.outputs})});
  return plan;
}

Cost Programs::cost(const PlanShape& shape) const {
  const Plan plan = record(shape, allocate_inputs(shape));
  Cost total;
  for (const Op& op : plan.ops()) {
    // Activations need never leave the chip, so they are no part of the least traffic.
    Cost own = op.cost();
    const Operands operands = op.operands();
    for (const auto* values : {&operands.reads, &operands.writes}) {
      for (const Value& value : *values) {
        if (!value) continue;
        const PlanTensor& tensor = plan.tensor(value);
        if (tensor.storage == Storage::Scratch || tensor.buffer == logits_) own.bytes -= value.bytes();
      }
    }
    total.bytes += std::max(own.bytes, 0.0);
    total.flops += own.flops - flops_saved_by_expanding(plan, op);
  }
  return total;
}

}  // namespace temper
