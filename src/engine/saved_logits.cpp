#include "engine/saved_logits.h"

#include <algorithm>
#include <cmath>

namespace temper {
namespace {

constexpr std::string_view kMagic = "TMPRLOGP";
constexpr uint32_t kVersion = 1;
constexpr float kCodesPerNat = 2048;

struct Header {
  uint32_t version;
  uint32_t vocabulary;
  uint32_t chunk_length;
  uint32_t chunks;
};

}  // namespace

ScoredToken score_of(Token actual, std::span<const float> log_probabilities) {
  return {log_probabilities[actual],
          static_cast<Token>(std::ranges::max_element(log_probabilities) - log_probabilities.begin())};
}

SavedLogitsWriter::SavedLogitsWriter(const std::string& path, const ChunkedText& text, int64_t vocabulary)
    : file_(path), codes_(vocabulary) {
  const Header header{kVersion, static_cast<uint32_t>(vocabulary), static_cast<uint32_t>(text.chunk_length),
                      static_cast<uint32_t>(text.chunks())};
  file_.write(kMagic);
  file_.write(std::as_bytes(std::span(&header, 1)));
  file_.write(std::as_bytes(std::span(text.tokens)));
}

void SavedLogitsWriter::add(const ScoredToken& scored, std::span<const float> log_probabilities) {
  std::ranges::transform(log_probabilities, codes_.begin(), [](float log_probability) {
    return static_cast<uint16_t>(std::lrint(std::min(-log_probability * kCodesPerNat, 65535.0F)));
  });
  file_.write(std::as_bytes(std::span(&scored, 1)));
  file_.write(std::as_bytes(std::span(codes_)));
}

SavedLogitsReader::SavedLogitsReader(const std::string& path) : file_(MappedFile::open(path)), offset_(kMagic.size()) {
  require(file_->text().starts_with(kMagic), "{} was not saved by temper perplexity", path);
  Header header{};
  take(std::as_writable_bytes(std::span(&header, 1)));
  require(header.version == kVersion, "{} has version {}; this program reads version {}", path, header.version,
          kVersion);
  require(header.vocabulary > 0 && header.chunk_length >= 4 && header.chunks > 0, "{} is damaged", path);

  text_.chunk_length = header.chunk_length;
  // In doubles, which cannot overflow, and are exact for any size that a file can have.
  const double token_bytes = sizeof(ScoredToken) + 2.0 * header.vocabulary;
  const double chunk_bytes = 4.0 * header.chunk_length + static_cast<double>(text_.scored_per_chunk()) * token_bytes;
  require(header.chunks * chunk_bytes == static_cast<double>(file_->bytes().size() - offset_),
          "{} is truncated or damaged: its size does not match its header", path);
  text_.tokens.resize(size_t{header.chunks} * header.chunk_length);
  take(std::as_writable_bytes(std::span(text_.tokens)));
  codes_.resize(header.vocabulary);
}

void SavedLogitsReader::take(std::span<std::byte> target) {
  require(target.size() <= file_->bytes().size() - offset_, "{} is truncated", file_->path());
  const std::span<const std::byte> source = file_->bytes().subspan(offset_, target.size());
  std::ranges::copy(source, target.begin());
  file_->release_pages(source);
  offset_ += target.size();
}

ScoredToken SavedLogitsReader::next(std::span<float> log_probabilities) {
  ScoredToken scored{};
  take(std::as_writable_bytes(std::span(&scored, 1)));
  take(std::as_writable_bytes(std::span(codes_)));
  std::ranges::transform(codes_, log_probabilities.begin(), [](uint16_t code) { return code / -kCodesPerNat; });
  // Normalised again, the rounding disturbs a KL divergence only in the second order.
  log_softmax(log_probabilities, log_probabilities);
  return scored;
}

}  // namespace temper
