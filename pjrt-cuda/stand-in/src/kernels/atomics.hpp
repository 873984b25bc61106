
// A thread gives way only at a barrier or a shuffle, so plain code is atomic here.
#define ATOMIC(name, value) \
  template <class T> static inline T name(T* at, T x) { const T old = *at; *at = (value); return old; }
ATOMIC(atomicAdd, old + x)
ATOMIC(atomicMin, x < old ? x : old)
ATOMIC(atomicMax, x > old ? x : old)
ATOMIC(atomicAnd, old & x)
ATOMIC(atomicOr, old | x)
ATOMIC(atomicXor, old ^ x)
ATOMIC(atomicExch, x)

template <class T> static inline T atomicCAS(T* at, T assumed, T x) {
  const T old = *at;
  if (old == assumed) *at = x;
  return old;
}

// On global memory the GPU flushes subnormal operands and results to zero.
static inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
static inline float atomicAdd(float* at, float x) {
  const float old = *at;
  *at = flushed(flushed(old) + flushed(x));
  return old;
}
