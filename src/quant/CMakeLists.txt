temper_layer(quant PUBLIC temper_core)
temper_tests(quant temper_quant)
