#include "engine/scheduler.h"

#include <algorithm>

#include "core/math.h"
#include "ops/kv_cache.h"

namespace temper {
namespace {

// The last token is always computed again, for its logits.
std::span<const Token> reusable(const Job& job) { return job.prompt().first(job.prompt_length - 1); }

int64_t pages_wanted(const Job& job, int64_t drafts = 0) {
  return job.sequence->pages_to_append(job.pending() + drafts);
}

int64_t page_start(int64_t position) { return position / kPageTokens * kPageTokens; }

// Where later prompts are likely to leave this one, of which the first `seen` tokens have been seen before.
void add_checkpoints(Job& job, int64_t seen) {
  constexpr int64_t kRewrittenTail = 8;  // A chat template changes the start of a reply in the next turn.
  constexpr int64_t kWorthARun = 512;
  const auto add = [&](int64_t position) { job.checkpoints.insert(page_start(position)); };
  add(seen);
  const auto first_message_end = std::ranges::find_first_of(job.prompt(), job.end_tokens);
  if (first_message_end != job.prompt().end()) add(first_message_end - job.prompt().begin());
  const int64_t end = job.prompt_length - kRewrittenTail;
  add(end);
  for (int64_t back = 2 * kPageTokens; end - back >= job.cached() + kWorthARun; back *= 8) add(end - back);
}

}  // namespace

Scheduler::Scheduler(PageAllocator& pages, const Limits& limits)
    : pages_(pages), limits_(limits), cache_(pages, limits.cached_sequences, limits.sequences) {
  limits_.sequences = std::min(limits.sequences, pages.free_states());
}

void Scheduler::submit(Job& job) {
  job.prompt_length = std::ssize(job.tokens);
  require(job.prompt_length > 0, "the prompt is empty");
  require_prompt_fits(job.prompt_length, limits_.context);
  if (job.max_tokens == 0) job.finish = Finish::Length;
  if (job.reuse_prefix && cache_.enabled()) choose_leader(job);
  jobs_.push_back(&job);
}

// Pages that an earlier job is about to fill are waited for, and not computed twice.
void Scheduler::choose_leader(Job& job) const {
  for (Job* earlier : jobs_) {
    if (earlier == &job) break;
    if (!earlier->in_prompt() || earlier->adapters != job.adapters) continue;
    const int64_t shared = page_start(common_prefix(reusable(job), earlier->prompt()));
    if (shared <= std::max(job.shared, earlier->cached())) continue;
    job.leader = earlier;
    job.shared = shared;
  }
  if (job.leader != nullptr) job.leader->checkpoints.insert(job.shared);
}

void Scheduler::retire(Job& job) {
  std::erase(jobs_, &job);
  std::erase(running_, &job);
  for (Job* other : jobs_) {
    if (other->leader != &job) continue;
    other->leader = nullptr;
    if (job.cached() >= other->shared) continue;
    other->shared = 0;
    choose_leader(*other);
  }
  if (job.sequence && job.finish != Finish::Failed) cache_.keep(std::move(*job.sequence), job.prompt_length);
  job.sequence.reset();
}

std::span<Job* const> Scheduler::plan() {
  for (Job* job : running_) job->rows = 0;
  running_.clear();
  // A job is promised pages for its whole prompt, so that none is started which cannot be completed.
  int64_t promised_pages = 0;
  for (size_t i = 0; i < std::min<size_t>(jobs_.size(), limits_.sequences); ++i) {
    Job& job = *jobs_[i];
    if (job.leader != nullptr && job.leader->cached() < job.shared) continue;
    job.leader = nullptr;
    if (job.cached() == 0) find_sequence(job);
    if (!make_room(i, promised_pages + pages_wanted(job))) {
      if (i == 0) job.finish = Finish::ContextFull;  // No earlier job will ever free a page for it.
      break;
    }
    promised_pages += pages_wanted(job);
    job.rows = job.in_prompt() ? 0 : std::min<int64_t>(job.pending(), kMaxSequenceDecodeRows);
    job.draft.clear();
    running_.push_back(&job);
  }
  share_prompt_rows();
  std::erase_if(running_, [](const Job* job) { return job->rows == 0; });
  for (Job* job : running_) {
    if (job->reused < 0) job->reused = job->cached();
  }
  offer_draft_room(promised_pages);
  return running_;
}

void Scheduler::find_sequence(Job& job) {
  const bool keeps_states = pages_.recurrent() && cache_.enabled();
  const int64_t seen = keeps_states ? cache_.match(reusable(job), job.adapters).seen : 0;
  job.sequence.emplace(job.reuse_prefix ? cache_.take(reusable(job), job.adapters) : Sequence(pages_, job.adapters));
  if (keeps_states) add_checkpoints(job, seen);
}

// The furthest that one step may take its prompt.
int64_t Scheduler::next_stop(const Job& job) const {
  const auto checkpoint = job.checkpoints.upper_bound(job.cached());
  return pages_.recurrent() && checkpoint != job.checkpoints.end() ? *checkpoint : job.prompt_length;
}

bool Scheduler::make_room(size_t job, int64_t pages) {
  if (cache_.make_room(pages)) return true;
  for (size_t latest = jobs_.size() - 1; latest > job && pages_.free_pages() < pages; --latest) {
    Job& victim = *jobs_[latest];
    if (victim.cached() == 0) continue;
    if (victim.pending() == 1 || victim.in_prompt()) ++preemptions_;
    while (victim.cached() > 0 && pages_.free_pages() < pages) {
      victim.sequence->truncate((std::ssize(victim.sequence->pages()) - 1) * kPageTokens);
    }
  }
  return pages_.free_pages() >= pages;
}

// The first prompt that is too long for the step leaves half of the rows to later ones that would end within them.
void Scheduler::share_prompt_rows() {
  const bool any_decodes = !std::ranges::all_of(running_, &Job::in_prompt);
  int64_t room = any_decodes ? ceil_div(limits_.prompt_rows, 4) : limits_.prompt_rows;
  Job* long_job = nullptr;
  for (Job* job : running_) {
    if (!job->in_prompt()) continue;
    if (const int64_t left = next_stop(*job) - job->cached(); left <= room) {
      job->rows = left;
    } else if (long_job == nullptr) {
      long_job = job;
      job->rows = ceil_div(room, 2);
    }
    room -= job->rows;
  }
  if (long_job != nullptr) long_job->rows += room;
}

// Drafts may take pages from the prefix cache, but never from a job.
void Scheduler::offer_draft_room(int64_t promised_pages) {
  for (Job* job : running_) {
    job->draft_room = 0;
    if (job->in_prompt() || job->pending() > 1) continue;
    int64_t room = std::min<int64_t>({job->draft_bounds.most, kMaxDraft, limits_.context - std::ssize(job->tokens)});
    if (job->max_tokens > 0) room = std::min(room, job->max_tokens - std::ssize(job->generated()) - 1);
    const int64_t more_pages = pages_wanted(*job, room) - pages_wanted(*job);
    if (cache_.make_room(promised_pages + more_pages)) {
      promised_pages += more_pages;
    } else {
      room = round_up(std::ssize(job->tokens), kPageTokens) - std::ssize(job->tokens);
    }
    job->draft_room = static_cast<int>(room);
  }
}

std::span<const StepEntry> Scheduler::entries() {
  entries_.clear();
  for (Job* job : running_) {
    TEMPER_ASSERT(job->drafts() <= job->draft_room);
    const std::span<const Token> own = std::span(job->tokens).subspan(job->cached(), job->rows);
    entries_.push_back({.sequence = &*job->sequence,
                        .tokens = job->draft.empty() ? own : job->draft,
                        .kind = job->in_prompt() ? RowKind::Prompt : RowKind::Decode,
                        .outputs = job->rows == job->pending() ? 1 + job->drafts() : 0,
                        .sampler = job->sampler});
  }
  return entries_;
}

void Scheduler::accept(std::span<const Token> drawn) {
  for (size_t i = 0; i < running_.size(); ++i) {
    Job& job = *running_[i];
    const StepEntry& entry = entries_[i];
    if (entry.kind == RowKind::Prompt && (!pages_.recurrent() || job.checkpoints.contains(job.cached()))) {
      cache_.keep_fork(*job.sequence);
    }
    if (entry.outputs > 0) add_tokens(job, drawn.first(entry.outputs));
    drawn = drawn.subspan(entry.outputs);
  }
  TEMPER_ASSERT(drawn.empty());
}

void Scheduler::add_tokens(Job& job, std::span<const Token> drawn) const {
  job.drafted += job.drafts();
  for (size_t row = 0; job.finish == Finish::NotYet; ++row) {
    const Token token = drawn[row];
    job.tokens.push_back(token);
    if (std::ssize(job.tokens) > limits_.context) job.finish = Finish::ContextFull;
    if (std::ssize(job.generated()) == job.max_tokens) job.finish = Finish::Length;
    if (std::ranges::count(job.end_tokens, token) > 0) job.finish = Finish::EndToken;
    if (row + 1 == drawn.size() || job.draft[row + 1] != token) break;
    ++job.accepted;
  }
  job.sequence->truncate(std::ssize(job.tokens) - 1);
}

int64_t Scheduler::pages_in_use() const {
  std::vector<bool> used(pages_.high_water());
  for (const Job* job : jobs_) {
    if (!job->sequence) continue;
    for (const int32_t page : job->sequence->pages()) used[page] = true;
  }
  return std::count(used.begin(), used.end(), true);
}

}  // namespace temper
