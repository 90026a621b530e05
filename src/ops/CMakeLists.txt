temper_layer(ops PUBLIC temper_core temper_quant)
temper_tests(ops temper_ops)
