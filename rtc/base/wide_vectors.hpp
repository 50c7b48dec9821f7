// Marks a plain loop that a whole matrix passes through, so that it is built for each vector width and picked at run
// time.
#pragma once

// The choice is made as the program loads, before ThreadSanitizer is ready for it.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define TAU0_WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define TAU0_WIDE_VECTORS
#endif
