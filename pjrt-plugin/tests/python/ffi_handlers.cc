// Handlers for test_ffi.py, written against jaxlib's headers as a library's are.

#include <atomic>
#include <cstring>
#include <memory>
#include <sstream>
#include <stdexcept>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error ScaleImpl(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y, float factor) {
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = factor * x.typed_data()[i];
  return factor < 0 ? ffi::Error(ffi::ErrorCode::kOutOfRange, "the factor is negative") : ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Scale, ScaleImpl, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>().Attr<float>("factor"));

// Copies memory as it lies, so that layouts and the packing of elements show.
static ffi::Error CopyImpl(ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y) {
  std::memmove(y->untyped_data(), x.untyped_data(), y->size_bytes());
  return x.element_type() == y->element_type() ? ffi::Error::Success() : ffi::Error::Internal("the types differ");
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Copy, CopyImpl, ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

static ffi::Error IncrementImpl(ffi::Buffer<ffi::S32> x, ffi::Token, ffi::ResultBuffer<ffi::S32> y,
                                ffi::Result<ffi::Token>) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::Internal("the result is not the operand");
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] += 1;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Increment, IncrementImpl,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Arg<ffi::Token>().Ret<ffi::Buffer<ffi::S32>>().Ret<ffi::Token>());

// Writes each attribute that is a `T`, or an array of them, as text.
template <typename T>
static void Print(const ffi::Dictionary& attributes, std::string_view name, const char* type, std::ostream& out) {
  if (attributes.contains<T>(name)) out << type << " " << +*attributes.get<T>(name);
  if constexpr (!std::is_same_v<T, bool>) {
    if (auto items = attributes.get<ffi::Span<const T>>(name); items.has_value()) {
      out << type << "[]";
      for (T item : *items) out << " " << +item;
    }
  }
}

static void PrintAll(const ffi::Dictionary& attributes, std::ostream& out) {
  for (std::string_view name : attributes) {
    out << name << "=";
    Print<bool>(attributes, name, "bool", out);
    Print<int8_t>(attributes, name, "i8", out);
    Print<int16_t>(attributes, name, "i16", out);
    Print<int32_t>(attributes, name, "i32", out);
    Print<int64_t>(attributes, name, "i64", out);
    Print<uint8_t>(attributes, name, "u8", out);
    Print<uint16_t>(attributes, name, "u16", out);
    Print<uint32_t>(attributes, name, "u32", out);
    Print<uint64_t>(attributes, name, "u64", out);
    Print<float>(attributes, name, "f32", out);
    Print<double>(attributes, name, "f64", out);
    if (auto text = attributes.get<std::string_view>(name); text.has_value()) out << "'" << *text << "'";
    if (auto inner = attributes.get<ffi::Dictionary>(name); inner.has_value()) {
      out << "{";
      PrintAll(*inner, out);
      out << "}";
    }
    out << ";";
  }
}

static ffi::Error DescribeImpl(ffi::Dictionary attributes, ffi::ResultBuffer<ffi::U8> text) {
  std::ostringstream out;
  out.precision(17);
  PrintAll(attributes, out);
  std::strncpy(reinterpret_cast<char*>(text->typed_data()), out.str().c_str(), text->element_count());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Describe, DescribeImpl, ffi::Ffi::Bind().Attrs().Ret<ffi::Buffer<ffi::U8>>());

extern "C" {
std::atomic<int> live_counters;
}

struct Counter {
  static ffi::TypeId id;
  explicit Counter(int32_t start) : next(start) { ++live_counters; }
  ~Counter() { --live_counters; }
  std::atomic<int32_t> next;
};
ffi::TypeId Counter::id = {};
static ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
extern "C" void* CounterId() { return &Counter::id; }
extern "C" void* CounterInfo() { return &counter_info; }

static ffi::ErrorOr<std::unique_ptr<Counter>> NewCounter(int32_t start) {
  if (start < 0) return ffi::Unexpected(ffi::Error::InvalidArgument("the start is negative"));
  return std::make_unique<Counter>(start);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(CountInstantiate, NewCounter, ffi::Ffi::BindInstantiate().Attr<int32_t>("start"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(CountPrepare, NewCounter, ffi::Ffi::BindPrepare().Attr<int32_t>("start"));

static ffi::Error CountImpl(Counter* counter, ffi::ResultBuffer<ffi::S32> count) {
  count->typed_data()[0] = counter->next++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Count, CountImpl,
                              ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<ffi::Buffer<ffi::S32>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(CountInLaunch, CountImpl,
                              ffi::Ffi::Bind().Ctx<ffi::Prepared<Counter>>().Ret<ffi::Buffer<ffi::S32>>());

// Throws past a counter, which the unwinding must destroy.
static ffi::Error ThrowImpl(std::string_view kind, ffi::ResultBuffer<ffi::S32>) {
  struct Mixed : Counter, std::runtime_error {
    Mixed() : Counter(0), std::runtime_error("mixed") {}
    Mixed(const Mixed&) : Mixed() {}
  };
  Counter counter(0);
  if (kind == "standard") throw std::out_of_range("row 7 of 3");
  if (kind == "again") std::rethrow_exception(std::make_exception_ptr(Mixed()));
  if (kind == "mixed") throw Mixed();
  throw 3;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Throw, ThrowImpl,
                              ffi::Ffi::Bind().Attr<std::string_view>("kind").Ret<ffi::Buffer<ffi::S32>>());

// Squares each element in a task of its own, and ends through a future.
static ffi::Future SquareImpl(ffi::ThreadPool pool, ffi::Buffer<ffi::S32> x, ffi::ResultBuffer<ffi::S32> y) {
  ffi::CountDownPromise promise(x.element_count());
  ffi::Future future(promise);
  const bool has_threads = pool.num_threads() > 0;
  for (size_t i = 0; i < x.element_count(); ++i) {
    pool.Schedule([=, from = x.typed_data() + i, to = y->typed_data() + i]() mutable {
      *to = *from * *from;
      promise.CountDown(*from < 0 || !has_threads ? ffi::Error::InvalidArgument("a task failed") : ffi::Error::Success());
    });
  }
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Square, SquareImpl,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::Buffer<ffi::S32>>());

static ffi::Error WhereImpl(int32_t device, ffi::RunId run, ffi::ResultBuffer<ffi::S32> place) {
  place->typed_data()[0] = device;
  place->typed_data()[1] = static_cast<int32_t>(run.run_id);
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Where, WhereImpl,
                              ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::RunId>().Ret<ffi::Buffer<ffi::S32>>());

// Swaps the halves of an array by way of scratch memory. `copy` has the signature of `cuMemcpyAsync`.
using CopyFunction = int(void* to, const void* from, size_t bytes, void* stream);
static ffi::Error SwapHalves(CopyFunction* copy, void* stream, ffi::ScratchAllocator& scratch, ffi::AnyBuffer x,
                             ffi::AnyBuffer y) {
  const size_t half = x.size_bytes() / 2;
  auto allocated = scratch.Allocate(2 * half, 1024);
  if (!allocated || reinterpret_cast<uintptr_t>(*allocated) % 1024 != 0) return ffi::Error::Internal("no scratch");
  char* middle = static_cast<char*>(*allocated);
  char* to = static_cast<char*>(y.untyped_data());
  const bool failed = copy(middle, x.untyped_data(), 2 * half, stream) || copy(to, middle + half, half, stream) ||
                      copy(to + half, middle, half, stream);
  return failed ? ffi::Error::Internal("a copy failed") : ffi::Error::Success();
}

static ffi::Error SwapOnHostImpl(ffi::ScratchAllocator scratch, ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y) {
  auto copy = [](void* to, const void* from, size_t bytes, void*) { return std::memcpy(to, from, bytes), 0; };
  return SwapHalves(copy, nullptr, scratch, x, *y);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(SwapOnHost, SwapOnHostImpl,
                              ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

static ffi::Error SwapOnStreamImpl(void* stream, ffi::ScratchAllocator scratch, ffi::AnyBuffer x,
                                   ffi::Result<ffi::AnyBuffer> y, uint64_t copy) {
  return SwapHalves(reinterpret_cast<CopyFunction*>(copy), stream, scratch, x, *y);
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(SwapOnStream, SwapOnStreamImpl,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void*>>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<uint64_t>("copy"));
