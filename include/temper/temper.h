/* Temper's C API, for C99 and later. No function throws, exits, writes to standard output or handles a signal. */
#ifndef TEMPER_TEMPER_H
#define TEMPER_TEMPER_H

#include "temper/model.h"
#include "temper/ops.h"
#include "temper/status.h"

#endif
