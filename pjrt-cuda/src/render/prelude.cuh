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

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector { T at[N]; };

#define HELPER static __device__ __forceinline__

HELPER f32 as_f32(u32 x) { return __uint_as_float(x); }
HELPER f64 as_f64(u64 x) { return __longlong_as_double((i64)x); }
HELPER u32 bits(f32 x) { return __float_as_uint(x); }
HELPER u64 bits(f64 x) { return (u64)__double_as_longlong(x); }
