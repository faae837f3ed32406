/* Chooses the vector code. On x86-64 that is at run time; on Arm and in WebAssembly, the target has it or not. */

#if defined(__GNUC__) && !defined(MW_PORTABLE) && (defined(__clang__) || __GNUC__ >= 9)
#if defined(__x86_64__) && __STDC_HOSTED__
#define X86_VECTORS
#elif defined(__ARM_NEON) || defined(__wasm_simd128__)
#define FOUR_LANES
#endif
#endif

#if defined(X86_VECTORS)
#include <immintrin.h>

#define FOLD_LANES(name, operation)                                                    \
    __attribute__((target("avx2"))) static inline float name(__m256 all) {             \
        __m128 half = operation(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1)); \
        half = operation(half, _mm_movehl_ps(half, half));                             \
        return _mm_cvtss_f32(operation(half, _mm_movehdup_ps(half)));                  \
    }
FOLD_LANES(highest_of_eight, _mm_max_ps)
FOLD_LANES(sum_of_eight, _mm_add_ps)

#define NAMED(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define WIDTH 8
#define PICK(bits, a, b) _mm256_blendv_ps(b, a, _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32((int)(bits)), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24))))
#define ABOVE(x, y, a) _mm256_and_ps(_mm256_cmp_ps(x, y, _CMP_GT_OQ), a)
#define HIGHER _mm256_max_ps
#define LOWER _mm256_min_ps
#define MULTIPLY_ADD _mm256_fmadd_ps
#define HIGHEST_LANE highest_of_eight
#define SUM_OF_LANES sum_of_eight
#include "loops.c"

#define NAMED(name) name##_avx512
#define TARGET __attribute__((target("avx512f")))
#define WIDTH 16
#define PICK(bits, a, b) _mm512_mask_blend_ps((__mmask16)(bits), b, a)
#define ABOVE(x, y, a) _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, y, _CMP_GT_OQ), a)
#define HIGHER _mm512_max_ps
#define LOWER _mm512_min_ps
#define MULTIPLY_ADD _mm512_fmadd_ps
#define HIGHEST_LANE _mm512_reduce_max_ps
#define SUM_OF_LANES _mm512_reduce_add_ps
#include "loops.c"

/* The first processors with AVX-512 slow their clock for it, which would cost the model more than it saves here. They
 * are the ones without VBMI2. */
static inline int has_avx512(void) { return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vbmi2"); }
static inline int has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
static inline const vector_code *vectors(void) { return has_avx512() ? &code_avx512 : has_avx2() ? &code_avx2 : &code_portable; }

#elif defined(FOUR_LANES)
typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_ints __attribute__((vector_size(16)));

static inline four_floats where(four_ints set, four_floats a, four_floats b) { return (four_floats)((set & (four_ints)a) | (~set & (four_ints)b)); }
static inline four_floats higher_of_four(four_floats a, four_floats b) { return where(a > b, a, b); }
static inline four_floats lower_of_four(four_floats a, four_floats b) { return where(a < b, a, b); }
static inline float sum_of_four(four_floats a) { return (a[0] + a[1]) + (a[2] + a[3]); }
static inline float highest_of_four(four_floats a) {
    a = higher_of_four(a, (four_floats){a[2], a[3], a[0], a[1]});
    return a[0] > a[1] ? a[0] : a[1];
}

#define NAMED(name) name##_four_lanes
#define TARGET
#define WIDTH 4
#define PICK(bits, a, b) where(((int32_t)(bits) & (four_ints){1, 2, 4, 8}) != 0, a, b)
#define ABOVE(x, y, a) where((x) > (y), a, (four_floats){0})
#define HIGHER higher_of_four
#define LOWER lower_of_four
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define HIGHEST_LANE highest_of_four
#define SUM_OF_LANES sum_of_four
#include "loops.c"

static inline const vector_code *vectors(void) { return (void)code_portable, &code_four_lanes; }

#else
static inline const vector_code *vectors(void) { return &code_portable; }
#endif

/* With no `from`, the mask becomes empty. */
static inline void copy_mask(const mw_vocabulary *v, uint32_t *words, const uint32_t *from) { vectors()->copy(words, from, v->mask_words); }
