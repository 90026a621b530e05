#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace temper {

// Encodes the plain text between two added tokens. It refers to its vocabulary, which must stay where it is.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // `at_start` is set when no added token comes before `text`.
  virtual void encode(std::string_view text, bool at_start, std::vector<Token>& tokens) const = 0;
  // Whether encode() puts a space before the text, which decoding takes off again.
  virtual bool adds_space(bool at_start) const = 0;
  // For a file that does not say.
  virtual bool usually_adds_bos() const = 0;
};

std::unique_ptr<const Encoder> make_byte_pair_encoder(const Metadata& metadata, const Vocabulary& vocabulary);
std::unique_ptr<const Encoder> make_sentencepiece_encoder(const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace temper
