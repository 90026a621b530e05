temper_layer(dispatch PUBLIC temper_ops)
temper_tests(dispatch temper_dispatch)
