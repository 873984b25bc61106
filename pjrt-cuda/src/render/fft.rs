//! A Fourier transform as one kernel, by Stockham's method in shared memory.
//!
//! A *line* is the elements of one transform, and a block takes a tile of whole lines. In each stage its threads read
//! their butterflies into registers, wait for each other, and write them back in the next order.

use pjrt_compiler::plan::{Fft, FftKind, LibraryCall};
use pjrt_core::Result;

use super::source::{Signature, emit};
use super::{Renderer, THREADS, index_type};
use crate::fft_limits::{FEWEST_NEIGHBOURS, most_lines, radices};

/// Enough for each thread to have a butterfly.
const SMALLEST_TILE: usize = 4 * THREADS;

/// The type of complex numbers, with `T` for that of their parts.
const COMPLEX: &str = "struct alignas(2 * sizeof(T)) $ {\n\
    T re, im;\n\
    __device__ $ operator+(const $ b) const { return {re + b.re, im + b.im}; }\n\
    __device__ $ operator-(const $ b) const { return {re - b.re, im - b.im}; }\n\
    __device__ $ operator*(const $ b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }\n\
    __device__ $ times_i() const { return {-im, re}; }\n\
    __device__ $ conjugate() const { return {re, -im}; }\n\
    };\n";

/// A block's lines, in the order that they have in memory.
struct Tile {
    fft: Fft,
    lines: usize,
    /// The names of the complex type and of the table of roots.
    complex: String,
    roots: String,
}

impl Renderer<'_> {
    pub(super) fn fft(&mut self, fft: &Fft, call: &LibraryCall) -> Result<()> {
        let [outer, length, inner] = fft.extents;
        let real = fft.scalar.to_string();
        let complex = self.source.helper("Complex", COMPLEX.replace('T', &real));
        let mut signature = Signature::default();
        let roots = signature.pointer(self.place(call.inputs[0]), &complex, false);
        let type_unless = |kind| if fft.kind == kind { &real } else { &complex };
        let input = signature.pointer(self.place(call.inputs[1]), type_unless(FftKind::Rfft), false);
        let output = signature.pointer(self.place(call.outputs[0]), type_unless(FftKind::Irfft), true);

        let wanted = SMALLEST_TILE.div_ceil(length).max(inner.min(2 * FEWEST_NEIGHBOURS));
        let lines = wanted.min(most_lines(fft)).min(outer * inner);
        signature.share(format!("{complex} tile[{}]", lines * length));
        let tile = Tile { fft: *fft, lines, complex, roots };
        let mut body = tile.load(&input);
        let mut done = 1;
        for radix in radices(length).expect("the target takes only what fits") {
            body += &tile.stage(radix, done);
            done *= radix;
        }
        body += &tile.store(&output);
        self.launch(signature, &body, (outer * inner).div_ceil(lines), THREADS)
    }
}

impl Tile {
    /// Defines `line` and `k` for the number `t`, where each line has `count` values of `k`.
    fn split(&self, count: usize) -> String {
        if self.fft.extents[2] > 1 {
            format!("const u32 line = t % {0}, k = t / {0};", self.lines)
        } else {
            format!("const u32 line = t / {count}, k = t % {count};")
        }
    }

    fn element(&self, k: &str) -> String {
        let [_, length, inner] = self.fft.extents;
        if inner > 1 { format!("tile[({k}) * {} + line]", self.lines) } else { format!("tile[line * {length} + {k}]") }
    }

    /// Runs `statement` for each element `t` of the tile. It has the number of its line among all in `row`, and its
    /// position in an array of whole lines in `at`.
    fn for_each_element(&self, statement: &str) -> String {
        let [outer, length, inner] = self.fft.extents;
        let lines = self.lines;
        let index = index_type((outer * inner + lines) * length);
        format!(
            "for (u32 t = threadIdx.x; t < {}; t += {THREADS}) {{\n\
             {}\n\
             const {index} row = ({index})blockIdx.x * {lines} + line;\n\
             const {index} at = (row / {inner} * {length} + k) * {inner} + row % {inner};\n\
             const bool live = row < {};\n\
             {statement}\n\
             }}\n",
            lines * length,
            self.split(length),
            outer * inner
        )
    }

    /// An inverse is the conjugate of the conjugate's transform.
    fn load(&self, input: &str) -> String {
        let complex = &self.complex;
        let length = self.fft.extents[1];
        let half = length / 2 + 1;
        let value = match self.fft.kind {
            FftKind::Fft => format!("{input}[at]"),
            FftKind::Ifft => format!("{input}[at].conjugate()"),
            FftKind::Rfft => format!("{complex}{{{input}[at], 0}}"),
            FftKind::Irfft => {
                format!("k < {half} ? {input}[row * {half} + k].conjugate() : {input}[row * {half} + {length} - k]")
            }
        };
        self.for_each_element(&format!("tile[t] = live ? ({value}) : {complex}{{0, 0}};")) + "__syncthreads();\n"
    }

    fn store(&self, output: &str) -> String {
        let complex = &self.complex;
        let length = self.fft.extents[1];
        let half = length / 2 + 1;
        self.for_each_element(&match self.fft.kind {
            FftKind::Fft => format!("if (live) {output}[at] = tile[t];"),
            FftKind::Ifft => {
                format!("if (live) {output}[at] = {complex}{{tile[t].re / {length}, -tile[t].im / {length}}};")
            }
            FftKind::Rfft => format!("if (live && k < {half}) {output}[row * {half} + k] = tile[t];"),
            FftKind::Irfft => format!("if (live) {output}[at] = tile[t].re / {length};"),
        })
    }

    /// Joins each `radix` transforms of length `done` into one.
    fn stage(&self, radix: usize, done: usize) -> String {
        let Self { complex, roots, .. } = self;
        let apart = self.fft.extents[1] / radix;
        let butterflies = self.lines * apart;
        let turns = butterflies.div_ceil(THREADS);
        let each_butterfly = format!(
            "#pragma unroll\n\
             for (u32 turn = 0; turn < {turns}; turn++) {{\n\
             const u32 t = turn * {THREADS} + threadIdx.x;\n\
             if (t >= {butterflies}) continue;\n\
             {}",
            self.split(apart)
        );
        let mut text = format!("{{\n{complex} held[{turns}][{radix}];\n{each_butterfly}\n");
        for term in 0..radix {
            let twiddle = if term > 0 && done > 1 {
                format!(" * {roots}[k % {done} * {}]", term * apart / done)
            } else {
                String::new()
            };
            emit!(text, "held[turn][{term}] = {}{twiddle};", self.element(&format!("k + {}", term * apart)));
        }
        emit!(text, "}}\n__syncthreads();\n{each_butterfly}");
        emit!(text, "const u32 first = k / {done} * {} + k % {done};", done * radix);
        for result in 0..radix {
            let terms: String = (1..radix).map(|term| self.turned(term, term * result % radix, radix)).collect();
            emit!(text, "{} = held[turn][0]{terms};", self.element(&format!("first + {}", result * done)));
        }
        text + "}\n__syncthreads();\n}\n"
    }

    /// Adds a held term times `exp(-2πi × power / radix)`. Quarter turns need no multiplication.
    fn turned(&self, term: usize, power: usize, radix: usize) -> String {
        let held = format!("held[turn][{term}]");
        if !(4 * power).is_multiple_of(radix) {
            return format!(" + {held} * {}[{}]", self.roots, power * self.fft.extents[1] / radix);
        }
        match 4 * power / radix {
            0 => format!(" + {held}"),
            1 => format!(" - {held}.times_i()"),
            2 => format!(" - {held}"),
            _ => format!(" + {held}.times_i()"),
        }
    }
}
