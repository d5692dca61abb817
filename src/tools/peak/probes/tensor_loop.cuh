// The kernel of every tensor-core probe. NVRTC compiles it behind a prelude that source.cpp writes
// from the probe's row: the constants used here, the type Word, and issue(), the instruction.

constexpr int a_row_words = 4 * a_words / (rows / 8);
constexpr int b_row_words = 4 * b_words;

// B as wgmma reads it without a swizzle: tiles of 8 rows by 16 bytes, which run along K first.
__device__ unsigned long long stage_b(const Word* b) {
  extern __shared__ __align__(128) Word tiles[];
  constexpr int tile_words = 32;
  for (int i = threadIdx.x; i < columns * b_row_words; i += blockDim.x) {
    const int n = i / b_row_words;
    const int k = i % b_row_words;
    tiles[(n / 8 * b_words + k / 4) * tile_words + n % 8 * 4 + k % 4] = b[i] & operand_mask;
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  constexpr unsigned long long along_k = tile_words * sizeof(Word) / 16;
  return __cvta_generic_to_shared(tiles) / 16 | along_k << 16 | along_k * b_words << 32;
}

// Each warp records its own, since the compiler moves these instructions across barriers.
__device__ void record_span(long long* spans, long long start) {
  const long long end = clock64();
  if (threadIdx.x % 32 != 0) return;
  long long* const span = spans + 2 * ((blockIdx.x * blockDim.x + threadIdx.x) / 32);
  span[0] = start;
  span[1] = end;
}

// The loop runs twice. One trip leaves sums that can be checked. Then `trips` are timed, in which
// A changes sign at every step, so that the sums stay finite. `zero` is 0, but only at run time.
template <int Chains>
__device__ void probe(const Word* a_matrix, const Word* b_matrix, Word* sums, long long* spans,
                      int trips, unsigned zero) {
  const int row = threadIdx.x % 32 / 4;
  const int word = threadIdx.x % 4;
  const auto load = [](const Word& from) { return visible_zeros ? 0 : from & operand_mask; };
  Word a[2][a_words];
  Word b[Chains][b_words];
  unsigned long long b_descriptor = 0;
  for (int i = 0; i < a_words; ++i) {
    const int halves = rows / 8;
    a[0][i] = load(a_matrix[(row + i % halves * 8) * a_row_words + i / halves * 4 + word]);
  }
  if constexpr (warpgroup) {
    b_descriptor = stage_b(b_matrix);
  } else {
    for (int i = 0; i < Chains * b_words; ++i) {
      const int chain = i / b_words;
      b[chain][i % b_words] = load(b_matrix[row * b_row_words + i % b_words * 4 + word]) +
                              (emulated ? zero * chain : 0);
    }
  }

#pragma unroll 1
  for (int timed = 0; timed < 2; ++timed) {
    // A shuffle with itself keeps the compiler from flipping the signs anew in every trip.
    for (int i = 0; i < a_words; ++i) {
      const Word flipped = a[0][i] ^ (timed ? sign_bits : 0);
      a[1][i] = visible_zeros ? 0 : __shfl_xor_sync(~0U, flipped, zero);
    }
    // Chains that start alike could be merged into one.
    Word d[Chains][sum_words];
    for (int i = 0; i < Chains * sum_words; ++i) {
      d[i / sum_words][i % sum_words] = visible_zeros ? 0 : zero * (i + 1);
    }
    __syncthreads();
    const long long start = clock64();

    // The control is straight code, as a loop of a constant length becomes.
#pragma unroll 1
    for (int left = timed && !visible_zeros ? trips : 1; left > 0; --left) {
      if constexpr (warpgroup) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int i = 0; i < per_trip; ++i) {
        const int chain = i % Chains;
        auto& this_a = a[i / Chains % 2];
        // An emulation converts and multiplies apart from the sums. That work would leave the loop
        // if the compiler knew that the operands stay the same.
        if constexpr (emulated) {
          for (Word& each : this_a) each += chain == 0 ? zero : 0;
          for (Word& each : b[chain]) each += zero;
        }
        issue(d[chain], this_a, b[chain], b_descriptor, metadata + zero, unit_scales + zero);
      }
      if constexpr (warpgroup) {
        asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::
                         : "memory");
      }
    }
    if constexpr (warpgroup) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    for (int i = 0; i < Chains * sum_words; ++i) pin(d[i / sum_words][i % sum_words]);

    record_span(spans, start);
    // All warps hold the same sums, so the last one speaks for them.
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x >= blockDim.x - 32) {
#pragma unroll
      for (int i = 0; i < Chains * sum_words; ++i) {
        sums[(timed * Chains * sum_words + i) * 32 + threadIdx.x % 32] =
            d[i / sum_words][i % sum_words];
      }
    }
  }
}
