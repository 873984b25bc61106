// What every generated program starts with. NVRTC has no headers, and including NVIDIA's would triple the compile time.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
// The 16-bit floats are only moved and converted, so they are kept as bits.
typedef u16 f16;
typedef u16 bf16;

template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

#define HELPER static __device__ __forceinline__

HELPER f32 as_f32(u32 x) { return __uint_as_float(x); }
HELPER f64 as_f64(u64 x) { return __longlong_as_double((i64)x); }
HELPER u32 bits(f32 x) { return __float_as_uint(x); }
HELPER u64 bits(f64 x) { return (u64)__double_as_longlong(x); }

HELPER f32 from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
HELPER f16 to_f16(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
HELPER f32 from_bf16(bf16 x) { return as_f32((u32)x << 16); }
HELPER bf16 to_bf16(f32 x) {
  const u32 b = bits(x);
  return (bf16)(x != x ? b >> 16 | 0x40 : (b + 0x7fff + (b >> 16 & 1)) >> 16);
}

// Unlike fmax and fmin these keep a NaN. Equal operands can differ only in the sign of a zero.
HELPER f32 maximum(f32 a, f32 b) { return a == b ? as_f32(bits(a) & bits(b)) : a > b || a != a ? a : b; }
HELPER f64 maximum(f64 a, f64 b) { return a == b ? as_f64(bits(a) & bits(b)) : a > b || a != a ? a : b; }
HELPER f32 minimum(f32 a, f32 b) { return a == b ? as_f32(bits(a) | bits(b)) : a < b || a != a ? a : b; }
HELPER f64 minimum(f64 a, f64 b) { return a == b ? as_f64(bits(a) | bits(b)) : a < b || a != a ? a : b; }
