#pragma once

// The values that each format's codes and sub-block scales can take, and rounding to them four at a time.

#include <array>
#include <cmath>
#include <cstdlib>

#include "quant/formats.h"

namespace temper::quant {

// Four floats, in one register on every CPU that we run on.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline Lanes splat(float value) { return Lanes{value, value, value, value}; }

// A NaN becomes `low`.
inline Lanes clamp(Lanes value, float low, float high) {
  value = value > splat(low) ? value : splat(low);
  return value < splat(high) ? value : splat(high);
}

// The whole numbers from `Low` to `High`.
template <int Low, int High>
struct EvenLevels {
  static constexpr float kLow = Low;
  static constexpr float kHigh = High;
  static constexpr float kEdgeStep = 1;  // The gap between the outermost levels.

  // Beside 1.5 * 2^23 a float's last place is 1: the addition does the rounding.
  static Lanes nearest(Lanes value) { return (clamp(value, kLow, kHigh) + 0x1.8p23F) - 0x1.8p23F; }
  static int code(float level) { return static_cast<int>(level) - Low; }
};

class Iq4Levels {
 public:
  static constexpr float kLow = -127;
  static constexpr float kHigh = 113;
  static constexpr float kEdgeStep = 23;

  static Lanes nearest(Lanes value) {
    using Cells = int __attribute__((vector_size(sizeof(Lanes))));
    const Cells cell = __builtin_convertvector(2 * (clamp(value, kLow, kHigh) - kLow), Cells);
    return Lanes{kTable.level[cell[0]], kTable.level[cell[1]], kTable.level[cell[2]], kTable.level[cell[3]]};
  }
  static int code(float level) { return kTable.code[static_cast<int>(2 * (level - kLow))]; }

 private:
  // Levels are whole, so the midpoints between them fall on the edges of cells half a unit wide.
  struct Table {
    static constexpr int kCells = static_cast<int>(2 * (kHigh - kLow)) + 1;
    std::array<float, kCells> level;
    std::array<uint8_t, kCells> code;

    Table() noexcept {
      for (int cell = 0, index = 0; cell < kCells; ++cell) {
        if (index < 15 && cell + 2 * iq4_level(0) >= iq4_level(index) + iq4_level(index + 1)) ++index;
        level[cell] = iq4_level(index);
        code[cell] = index;
      }
    }
  };
  static inline const Table kTable;
};

template <class Codes, class SubScales = void>
struct Ranges {
  using CodeLevels = Codes;
  using SubScaleLevels = SubScales;  // Of the minimums too.
};

// clang-format off
template <class Format> struct RangesOf;
template <> struct RangesOf<Q4_0> : Ranges<EvenLevels<-8, 7>> {};
template <> struct RangesOf<Q4_1> : Ranges<EvenLevels<0, 15>> {};
template <> struct RangesOf<Q5_0> : Ranges<EvenLevels<-16, 15>> {};
template <> struct RangesOf<Q5_1> : Ranges<EvenLevels<0, 31>> {};
template <> struct RangesOf<Q8_0> : Ranges<EvenLevels<-127, 127>> {};
template <> struct RangesOf<Q2_K> : Ranges<EvenLevels<0, 3>, EvenLevels<0, 15>> {};
template <> struct RangesOf<Q3_K> : Ranges<EvenLevels<-4, 3>, EvenLevels<-32, 31>> {};
template <> struct RangesOf<Q4_K> : Ranges<EvenLevels<0, 15>, EvenLevels<0, 63>> {};
template <> struct RangesOf<Q5_K> : Ranges<EvenLevels<0, 31>, EvenLevels<0, 63>> {};
template <> struct RangesOf<Q6_K> : Ranges<EvenLevels<-32, 31>, EvenLevels<-128, 127>> {};
template <> struct RangesOf<IQ4_NL> : Ranges<Iq4Levels> {};
template <> struct RangesOf<IQ4_XS> : Ranges<Iq4Levels, EvenLevels<-32, 31>> {};
// clang-format on

}  // namespace temper::quant
