#include "engine/scheduler.h"

#include <algorithm>

namespace temper {
namespace {

std::span<const Token> pending(const Job& job) { return std::span(job.tokens).subspan(job.sequence->length()); }

int64_t pages_wanted(const Job& job) { return job.sequence->pages_to_append(std::ssize(pending(job))); }

}  // namespace

void Scheduler::submit(Job& job) {
  job.prompt_length = std::ssize(job.tokens);
  require(job.prompt_length > 0, "the prompt is empty");
  require_prompt_fits(job.prompt_length, limits_.context);
  // The last token is always computed again, for its logits.
  const auto reusable = std::span<const Token>(job.tokens).first(job.prompt_length - 1);
  job.sequence->truncate(std::ranges::mismatch(reusable, job.sequence->tokens()).in1 - reusable.begin());
  job.reused = job.sequence->length();
  job.finish = job.max_tokens == 0 ? Finish::Length : Finish::NotYet;
  if (job.finish == Finish::NotYet) jobs_.push_back(&job);
}

void Scheduler::cancel(Job& job) {
  if (std::erase(jobs_, &job) > 0) job.finish = Finish::Cancelled;
}

bool Scheduler::make_room(size_t job, int64_t promised_pages) {
  const auto fits = [&] { return promised_pages + pages_wanted(*jobs_[job]) <= pages_.free_pages(); };
  for (size_t latest = jobs_.size() - 1; latest > job && !fits(); --latest) jobs_[latest]->sequence->truncate(0);
  return fits();
}

std::span<const StepEntry> Scheduler::next_step() {
  entries_.clear();
  drawing_.clear();
  int64_t prompt_rows = limits_.prompt_rows;
  // A job is promised pages for its whole prompt, so that none is started which cannot be completed.
  int64_t promised_pages = 0;
  for (size_t i = 0; i < jobs_.size() && std::ssize(entries_) < limits_.sequences; ++i) {
    Job& job = *jobs_[i];
    if (!make_room(i, promised_pages)) {
      if (i == 0) job.finish = Finish::ContextFull;  // No earlier job will ever free a page for it.
      break;
    }
    promised_pages += pages_wanted(job);

    const std::span<const Token> tokens = pending(job);
    const int64_t prompt_left = job.prompt_length - job.sequence->length();
    const RowKind kind = prompt_left > 0 ? RowKind::Prompt : RowKind::Decode;
    const int64_t rows = kind == RowKind::Prompt ? std::min(prompt_left, prompt_rows)
                                                 : std::min<int64_t>(std::ssize(tokens), kMaxSequenceDecodeRows);
    if (rows == 0) continue;
    if (kind == RowKind::Prompt) prompt_rows -= rows;
    const bool draws = rows == std::ssize(tokens);
    entries_.push_back({job.sequence, tokens.first(rows), kind, draws ? 1 : 0, job.sampler});
    if (draws) drawing_.push_back(&job);
  }
  return entries_;
}

Finish Scheduler::add_token(Job& job, Token token) const {
  job.tokens.push_back(token);
  if (!job.on_token(token)) return Finish::Stopped;
  if (std::ssize(job.generated()) == job.max_tokens) return Finish::Length;
  return std::ssize(job.tokens) > limits_.context ? Finish::ContextFull : Finish::NotYet;
}

void Scheduler::accept(std::span<const Token> drawn) {
  TEMPER_ASSERT(drawn.size() == drawing_.size());
  for (size_t i = 0; i < drawn.size(); ++i) drawing_[i]->finish = add_token(*drawing_[i], drawn[i]);
  std::erase_if(jobs_, [](const Job* job) { return job->finish != Finish::NotYet; });
}

}  // namespace temper
