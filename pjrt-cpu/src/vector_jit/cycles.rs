//! The cycles that the cost model charges, for AVX2 code on one core.
//!
//! They are round figures. Only their ratios choose a layout, and a wrong choice costs time but no accuracy. Their sum
//! also decides between this engine and tiles, and into how many tasks a kernel is cut.
//!
//! To measure one on another processor, write two programs of one kernel that differ only in the thing charged for:
//! `a + b` and `a + b + b` for [`CHEAP_OP`], say, or `a + b` and `a + transpose(b)` for [`LANE_LOAD`]. Keep their
//! arrays in the first-level cache, except for the figures of large arrays. Then time each:
//!
//! ```sh
//! PJRT_CPU_THREADS=1 PJRT_CPU_ISA=avx2 PJRT_CPU_TILES=0 pjrt bench program.mlir --random --profile
//! ```
//!
//! Multiply the difference by the clock rate, and divide it by the number of vectors, lanes or turns that the figure
//! is for. `PJRT_CPU_DUMP` shows which loops were chosen. Try a changed figure with `benchmarks/compare.py`.

// Arithmetic, for each vector of 32-bit lanes.
/// An op whose `Op::cost` is 1, such as an addition.
pub const CHEAP_OP: f64 = 0.4;
/// Each unit of `Op::cost` of a costlier op.
pub const COSTLY_OP: f64 = 1.3;
/// Passing a vector to a precompiled routine and back, on top of the op's cost.
pub const CALL_PER_VECTOR: f64 = 2.0;
/// A vector of positions, as for `iota`.
pub const POSITION_PER_VECTOR: f64 = 0.5;
/// Combining a vector into a reduction's total.
pub const ACCUMULATE: f64 = 0.5;

// For each turn of a loop.
/// Counting, moving the addresses and jumping back.
pub const LOOP_TURN: f64 = 2.0;
/// Calling a precompiled routine, and saving the registers for it.
pub const CALL_PER_TURN: f64 = 30.0;
/// Loading the first position.
pub const POSITION_PER_TURN: f64 = 1.0;

// For each total of a reduction, once for each run of the inner loops.
/// Starting and ending a total whose lanes are separate results.
pub const TOTAL_ACROSS_ROWS: f64 = 2.0;
/// Starting a total, and folding its lanes into one result.
pub const TOTAL_ALONG_ROW: f64 = 12.0;
/// Starting the totals of a block of rows, and folding them together.
pub const TOTAL_OF_BLOCK: f64 = 10.0;
/// Taking up one row of a block again, with its totals in all lanes.
pub const ROW_IN_LATER_PASS: f64 = 7.0;

// Loads and stores, for each vector of 32-bit lanes.
/// Loading adjacent lanes.
pub const DENSE_LOAD: f64 = 0.5;
/// Storing adjacent lanes.
pub const DENSE_STORE: f64 = 1.0;
/// Picking lanes out of a few whole vectors.
pub const SHUFFLED_LOAD: f64 = 2.5;
/// Loading one element into all lanes.
pub const BROADCAST: f64 = 0.5;

// Loads and stores, for each lane.
/// Loading a lane that is not beside the others.
pub const LANE_LOAD: f64 = 0.6;
/// Storing a lane that is not beside the others.
pub const LANE_STORE: f64 = 1.5;
/// Loading or storing a lane at an index that is known only at run time.
pub const INDEXED_LANE: f64 = 1.2;
/// On top of those, a lane in a cache line of its own, which the next turn does not use.
pub const LANE_IN_NEW_LINE: f64 = 2.5;
/// On top of those, a lane in a cache line of its own, which the next turn uses too.
pub const LANE_IN_RECENT_LINE: f64 = 1.0;
/// On top of those, a lane in a cache line that the other lanes evict.
pub const LANE_IN_EVICTED_LINE: f64 = 5.0;

// Waiting for an array that is too large for the second-level cache, for each vector and each byte of its element.
/// If it is read in order, so that the processor prefetches it.
pub const STREAMED: f64 = 0.4;
/// If each turn jumps to another cache line.
pub const JUMPING: f64 = 1.0;

// Copying a small operand first, so that its lanes are adjacent.
/// Starting the copy.
pub const STAGING_START: f64 = 100.0;
/// Each element of it.
pub const STAGING_PER_ELEMENT: f64 = 1.0;

/// The part of a kernel's cycles that is left with AVX-512. Measure it with `PJRT_CPU_ISA=avx512`.
pub const AVX512_SHARE: f64 = 0.7;
