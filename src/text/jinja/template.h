#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/jinja/syntax.h"

namespace temper::jinja {

// The part of Jinja that chat templates use, set up as `transformers` sets it up. Safe to share between threads.
class Template {
 public:
  explicit Template(std::string_view source);

  // Runs within the caller's Budget. Output is untrusted exactly where it came from an untrusted string.
  Text render(const Dict& variables) const;

  const std::string& source() const { return *source_; }

 private:
  std::unique_ptr<const std::string> source_;  // On the heap, so that the tree's views survive a move.
  Block body_;
};

}  // namespace temper::jinja
