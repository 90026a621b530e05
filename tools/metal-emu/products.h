#pragma once

namespace temper::emu {

// Does the first `count` of emu_products in order, and hands each lane its share of the results.
void finish_products(unsigned count);

}  // namespace temper::emu
