/* The C interface behind the workload `so,path=kernel.so`. A plug-in includes this header, links
 * nothing of perclock's, and defines one object:
 *
 *   const PerclockPlugin perclock_plugin = {
 *       PERCLOCK_PLUGIN_VERSION, PERCLOCK_ON_CUDA, set_up, launch, check, NULL};
 *
 * Its functions return NULL, or a message that says what failed. perclock copies a message at once.
 */
#ifndef PERCLOCK_PLUGIN_H
#define PERCLOCK_PLUGIN_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PERCLOCK_PLUGIN_VERSION 1

#define PERCLOCK_ON_CUDA 1U
#define PERCLOCK_ON_HOST 2U

struct CUstream_st; /* NOLINT(readability-identifier-naming): CUDA's name */

/* What `set_up` is told, and what it says in return. It is valid during that call only. */
typedef struct PerclockSetup {
  uint32_t device; /* PERCLOCK_ON_CUDA or PERCLOCK_ON_HOST */

  /* The value of a key in the workload string, or NULL. Keys that nobody asks for are refused. */
  const char* (*option)(struct PerclockSetup* setup, const char* key);

  /* Asks for an input, such as ("a", "bf16", 4096). perclock fills it as `operands=` or `a=` says,
   * and makes as many copies as keep the cache cold. */
  void (*add_input)(struct PerclockSetup* setup, const char* name, const char* dtype,
                    uint64_t elements);

  /* The rest is for the plug-in to set, if it likes. Amounts are for one call. */
  uint64_t output_bytes;
  double flops;
  double bytes;           /* by default, those of the inputs and the output */
  double units;           /* of any work, for cycles per unit */
  const char* dtype;      /* with `flops`, it chooses the peak behind the efficiency */
  const char* accumulate; /* by default, the usual type for `dtype` */
} PerclockSetup;

/* One call's memory, on the device, aligned to 256 bytes. It changes from call to call. */
typedef struct PerclockBuffers {
  const void* const* inputs; /* in the order of `add_input` */
  void* output;              /* of `output_bytes`, all of which a call must write */
} PerclockBuffers;

typedef struct PerclockPlugin {
  uint32_t version; /* PERCLOCK_PLUGIN_VERSION */
  uint32_t devices; /* PERCLOCK_ON_CUDA, PERCLOCK_ON_HOST, or both */

  /* Once for each case. Several cases may use one library, so keep what differs in `*state`. */
  const char* (*set_up)(PerclockSetup* setup, void** state);

  /* Enqueues one call on the stream, which is NULL on the host. It is the only one required. */
  const char* (*launch)(void* state, const PerclockBuffers* buffers, struct CUstream_st* stream);

  /* Judges the call that has just ended. Before it, every bit of the output was set. */
  const char* (*check)(void* state, const PerclockBuffers* buffers);

  /* Once for each `set_up` that succeeded. */
  void (*tear_down)(void* state);
} PerclockPlugin;

__attribute__((visibility("default"))) extern const PerclockPlugin perclock_plugin;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
