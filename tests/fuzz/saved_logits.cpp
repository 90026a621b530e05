// The file "logits", as `temper perplexity` saves it.

#include "engine/saved_logits.h"

#include "fuzz/harness.h"

void temper::fuzz::run(const Input& input) {
  SavedLogitsReader reader(input.folder() + "/logits");
  std::vector<float> log_probabilities(reader.vocabulary());
  for (int64_t left = reader.text().chunks() * reader.text().scored_per_chunk(); left > 0; --left) {
    TEMPER_ASSERT(attempt([&] { reader.next(log_probabilities); }));  // A file that opens is whole.
  }
  TEMPER_ASSERT(!attempt([&] { reader.next(log_probabilities); }));
}
