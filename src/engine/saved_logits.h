#pragma once

// The file that one perplexity run leaves for another to compare itself with. Version 1, little-endian:
//   "TMPRLOGP", then u32 version, vocabulary, chunk length and chunks, then the chunks' tokens as i32.
//   For each scored token: f32 its log probability, i32 the likeliest token, u16 [vocabulary] -2048 log p.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/perplexity.h"
#include "files/file_io.h"
#include "files/mapped_file.h"

namespace temper {

struct ScoredToken {
  float log_probability;
  Token likeliest;
};

ScoredToken score_of(Token actual, std::span<const float> log_probabilities);

class SavedLogitsWriter {
 public:
  SavedLogitsWriter(const std::string& path, const ChunkedText& text, int64_t vocabulary);

  void add(const ScoredToken& scored, std::span<const float> log_probabilities);
  void commit() { file_.commit(); }

 private:
  OutputFile file_;
  std::vector<uint16_t> codes_;
};

class SavedLogitsReader {
 public:
  explicit SavedLogitsReader(const std::string& path);

  const ChunkedText& text() const { return text_; }
  int64_t vocabulary() const { return std::ssize(codes_); }
  ScoredToken next(std::span<float> log_probabilities);

 private:
  void take(std::span<std::byte> target);

  std::shared_ptr<const MappedFile> file_;
  size_t offset_ = 0;
  ChunkedText text_;
  std::vector<uint16_t> codes_;
};

}  // namespace temper
