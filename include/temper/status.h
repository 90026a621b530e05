/* What every part of the C API shares: status codes, errors, the version and logging. */
#ifndef TEMPER_STATUS_H
#define TEMPER_STATUS_H

#include <stddef.h>
#include <stdint.h>

#define TEMPER_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add codes. Take any that you do not know for a failure. */
typedef int32_t temper_status;
enum {
  TEMPER_OK = 0,
  TEMPER_FAILED = 1,           /* A file, a device or the network is at fault. */
  TEMPER_INVALID_ARGUMENT = 2, /* The call is at fault, and has changed nothing. */
  TEMPER_OUT_OF_MEMORY = 3,    /* On the host or on a device. */
  TEMPER_INTERNAL_ERROR = 4,   /* Temper is at fault. */
  TEMPER_TIMED_OUT = 5         /* Nothing is wrong: call again. */
};

/* Why this thread's latest failed call failed, in one line of UTF-8. Valid until its next call fails. Never null. */
TEMPER_API const char* temper_last_error(void);

/* Of the library that is loaded: "1.2.3". */
TEMPER_API const char* temper_version(void);

/* Frees what a function has allocated for the caller. Null is ignored. */
TEMPER_API void temper_free(void* memory);

typedef int32_t temper_log_level;
enum { TEMPER_LOG_DEBUG = 0, TEMPER_LOG_INFO = 1, TEMPER_LOG_WARNING = 2, TEMPER_LOG_SILENT = 3 };

/* Messages at this level and above go to standard error, for the whole process. The default is TEMPER_LOG_INFO. */
TEMPER_API temper_status temper_set_log_level(temper_log_level level);

#ifdef __cplusplus
}
#endif

#endif
