//! The backend under an allocator that refuses memory, and that aligns no more than it must.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pjrt_core::{ClientOptions, ElementType, ErrorCode, Shape};
use pjrt_stablehlo::ir::Literal;

#[global_allocator]
static ALLOCATOR: Grudging = Grudging;
/// Blocks of exactly this size are refused.
static REFUSED_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
static HAS_UNWOUND: AtomicBool = AtomicBool::new(false);

/// The elements of a constant, and how many blocks of about its size have been allocated.
const CONSTANT_LENGTH: usize = 12_345;
static CONSTANT_COPIES: AtomicUsize = AtomicUsize::new(0);

struct Grudging;

/// A block that starts one alignment earlier, at a multiple of two alignments.
fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + layout.align(), 2 * layout.align()).unwrap()
}

// SAFETY: each block lies within one of the system's, and is aligned as asked.
unsafe impl GlobalAlloc for Grudging {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HAS_UNWOUND.fetch_or(std::thread::panicking(), SeqCst);
        if (8 * CONSTANT_LENGTH..8 * CONSTANT_LENGTH + 128).contains(&layout.size()) {
            CONSTANT_COPIES.fetch_add(1, SeqCst);
        }
        if layout.size() == REFUSED_BYTES.load(SeqCst) {
            return std::ptr::null_mut();
        }
        // SAFETY: the size is not zero.
        let block = unsafe { System.alloc(padded(layout)) };
        if block.is_null() { block } else { block.wrapping_add(layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: this is the block that `alloc` got.
        unsafe { System.dealloc(block.sub(layout.align()), padded(layout)) }
    }
}

/// A program built with `panic = "abort"` would end where this one unwinds.
#[test]
fn lack_of_working_memory_is_an_error_and_does_not_unwind() {
    const ROWS: usize = 5;
    for (threads, length) in [(1, 8_000), (3, 16_000)] {
        let text = "func.func @main(%x: X) -> X {
          %r = \"stablehlo.sort\"(%x) <{dimension = 1 : i64}> ({
            ^bb0(%p: tensor<i32>, %q: tensor<i32>):
            %l = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %l : tensor<i1>
          }) : (X) -> X
          return %r : X
        }";
        let client = pjrt_cpu::client(&ClientOptions::new().with("cpu_threads", threads)).unwrap();
        let sort = client.compile_mlir(text.replace('X', &format!("tensor<{ROWS}x{length}xi32>"))).unwrap();
        let ascending: Vec<i32> = (0..length as i32).collect();
        let descending: Vec<i32> = ascending.iter().rev().copied().collect();
        let x = client.upload(&descending.repeat(ROWS), [ROWS, length]).unwrap();
        let run = || sort.run(&[&x])?[0].to_vec::<i32>().wait();

        // A radix sort works in two rows of a key and a position each.
        REFUSED_BYTES.store(16 * length, SeqCst);
        let outcome = run();
        REFUSED_BYTES.store(usize::MAX, SeqCst);
        assert!(!HAS_UNWOUND.load(SeqCst));
        let error = outcome.unwrap_err();
        assert_eq!(error.code(), ErrorCode::ResourceExhausted);
        assert!(error.message().contains(&format!("{} bytes of working memory", 16 * length)), "{error}");
        assert!(run().unwrap() == ascending.repeat(ROWS));
    }
}

#[test]
fn a_constant_is_stored_once_and_aligned() {
    let hex: String = (0..CONSTANT_LENGTH as u64).map(|value| format!("{:016x}", value.swap_bytes())).collect();
    let text = format!(
        "func.func @main(%i: tensor<i32>) -> tensor<2xi64> {{
          %c = stablehlo.constant dense<\"0x{hex}\"> : tensor<{CONSTANT_LENGTH}xi64>
          %r = stablehlo.dynamic_slice %c, %i, sizes = [2] : (tensor<{CONSTANT_LENGTH}xi64>, tensor<i32>) -> tensor<2xi64>
          return %r : tensor<2xi64>
        }}"
    );
    let client = pjrt_cpu::client(&ClientOptions::new()).unwrap();
    let slice = client.compile_mlir(text).unwrap();
    assert_eq!(CONSTANT_COPIES.load(SeqCst), 1);
    let literal = Literal::new(Shape::new(ElementType::S64, [2]).unwrap(), vec![1; 16]).unwrap();
    assert!(literal.stored_bytes().as_ptr().cast::<i64>().is_aligned());
    let start = client.upload(&[777], []).unwrap();
    assert_eq!(slice.run(&[&start]).unwrap()[0].to_vec::<i64>().wait().unwrap(), [777, 778]);
}
