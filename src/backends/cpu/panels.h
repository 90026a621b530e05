#pragma once

// A panel is `lanes` rows of a matrix, interleaved so that one vector load gives every lane the same field of its own
// row. The fields are those of the file's blocks, unchanged: what lies at offset n of a row lies at n * lanes of the
// panel, 16-bit floats interleaved by two bytes and everything else by four. So a panel is no larger than its rows.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace temper::cpu {

class PanelLayout {
 public:
  PanelLayout(DType dtype, int64_t columns, int lanes);

  // The block size of the DecodedBlocks that a format with no kernel of its own becomes, or else 0.
  // Those panels are larger than their rows, so they are made when needed and never kept.
  int decoded_weights() const { return codec_.decoded_weights; }
  int64_t row_bytes() const { return row_bytes_; }
  int64_t panel_bytes() const { return panel_bytes_; }

  // Interleaves `count` consecutive rows. Any lanes left in the last panel become zeros.
  void pack(const std::byte* rows, int64_t count, std::byte* panels) const;
  void put_row(const std::byte* row, int64_t index, std::byte* panels) const;
  void get_row(const std::byte* panels, int64_t index, std::byte* row) const;  // Not for decoded formats.

  // Moves one row's blocks into or out of one lane.
  struct Codec {
    void (*put)(const std::byte* row, int64_t blocks, int lanes, int lane, std::byte* panel);
    void (*get)(const std::byte* panel, int64_t blocks, int lanes, int lane, std::byte* row);
    int decoded_weights;
  };

 private:
  Codec codec_;
  int lanes_;
  int64_t blocks_;
  int64_t row_bytes_;
  int64_t panel_bytes_;
};

}  // namespace temper::cpu
