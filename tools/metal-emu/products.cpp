#include "metal-emu/products.h"

#include <immintrin.h>

#include <cstring>

#include "metal-emu/include/emu_abi.h"

EmuProduct emu_products[kEmuQueueLength];

namespace temper::emu {

[[gnu::target("avx2,fma")]] void finish_products(unsigned count) {
  for (unsigned index = 0; index < count; ++index) {
    const EmuProduct& product = emu_products[index];
    auto& sums = emu_products[product.pending - 1].sums;
    for (int row = 0; row < 8; ++row) {
      __m256 total = _mm256_load_ps(sums[row]);
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k) {
        total = _mm256_fmadd_ps(_mm256_set1_ps(product.a[row][k]), _mm256_load_ps(product.b[k]), total);
      }
      _mm256_store_ps(sums[row], total);
    }
  }
  for (unsigned index = 0; index < count; ++index) {
    const EmuProduct& product = emu_products[index];
    if (product.pending != index + 1) continue;
    for (unsigned pair = 0; pair < 32; ++pair) {
      EmuShare& owner = *product.owners[pair];
      std::memcpy(owner.elements, &product.sums[pair / 4][pair % 4 * 2], sizeof(owner.elements));
      owner.pending = 0;
    }
  }
}

}  // namespace temper::emu
