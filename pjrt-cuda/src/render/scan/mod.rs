//! Scans, and reductions by a general function.
//!
//! A line that is too long for one thread or block is cut into chunks. One kernel reduces each chunk, the totals are
//! scanned in the same way, and a last kernel scans each chunk from the total before it. Operands never change sides.
//!
//! Where the function rounds, a chunk is scanned from its own first element and only then combined with the total
//! before it, so small elements are not lost against a large state.

mod states;
mod tiles;

use pjrt_compiler::plan::{BufferId, Op, Scan};
use pjrt_core::Result;
use states::States;
use tiles::{Pass, Tile};

use super::record::Record;
use super::source::Signature;
use super::{FULL_OCCUPANCY, Renderer, index_type};

/// What one thread takes.
const CHUNK: usize = 32;

/// What all levels of one scan share.
struct Levels<'a> {
    scan: &'a Scan,
    state: &'a Record,
    combine: String,
    initial: States<'a>,
    /// The C type of indices.
    index: &'static str,
}

/// What the level above knows of each chunk.
struct Carries<'a> {
    /// The total of the chunk alone.
    totals: States<'a>,
    /// The state after the chunk.
    ends: States<'a>,
}

impl Levels<'_> {
    fn is_float_sum(&self) -> bool {
        self.scan.combine.as_reduction() == Some(Op::Add) && self.scan.combine.rounds()
    }

    /// A statement that keeps a running sum of non-negative numbers from decreasing where two parts meet.
    ///
    /// `state` is the sum before a part plus the prefix `local` of that part. The next part starts from `limit`, which
    /// includes this part's `total` but was rounded in another order. If `local` is at most `total`, the exact `state`
    /// is at most the exact `limit`, so capping it only removes rounding error, whatever the signs.
    fn cap(&self, total: &str, limit: &str) -> String {
        if !self.is_float_sum() {
            return String::new();
        }
        format!("if (local.f0 <= {total}.f0 && state.f0 > {limit}.f0) state = {limit};\n")
    }

    /// The statements that read what [`cap`](Self::cap) needs to know of chunk `at`, and then the cap.
    fn cap_by_carries(&self, signature: &mut Signature, carries: Option<&Carries>, at: &str) -> [String; 2] {
        let Some(carries) = carries.filter(|_| self.is_float_sum()) else { return Default::default() };
        let total = carries.totals.load(signature, at, "total");
        let limit = carries.ends.load(signature, at, "limit");
        [format!("{} total, limit;\n{total}\n{limit}\n", self.state.name), self.cap("total", "limit")]
    }

    /// Statements that set `state` to the initial one in the first chunk, and in any other to the carry at `before`.
    fn start(&self, signature: &mut Signature, carries: Option<&Carries>, is_first: &str, before: &str) -> String {
        let initial = self.initial.load(signature, "0", "state");
        let Some(carries) = carries else { return initial };
        format!("if ({is_first}) {{\n{initial}\n}} else {{\n{}\n}}", carries.ends.load(signature, before, "state"))
    }
}

/// Whether a thread takes a whole line.
pub(super) fn is_short(scan: &Scan) -> bool {
    scan.extents[1] <= CHUNK
}

impl Renderer<'_> {
    /// For a [short](is_short) scan: the number of lines, and statements that scan line `i`.
    pub(super) fn scan_line(&mut self, scan: &Scan, signature: &mut Signature) -> (usize, String) {
        let record = &Record::define(&mut self.source, scan.state_scalars());
        let combine = record.define_combine(&mut self.source, &scan.combine);
        let [outer, length, inner] = scan.extents;
        let [initial, inputs, outputs] = self.scan_arrays(scan, record);
        let start = initial.load(signature, "0", "state");
        let next = inputs.load(signature, "at", "next");
        let [each, last] = stores(scan, &outputs, signature);
        let body = format!(
            "{} state, next;\n{start}\n\
             for (u32 k = 0, at = i / {inner} * {length} * {inner} + i % {inner}; k < {length}; k++, at += {inner}) {{\n\
             {next}\n{combine}(state, next);\n{each}\
             }}\n{last}",
            record.name
        );
        (outer * inner, body)
    }

    pub(super) fn scan(&mut self, scan: &Scan) -> Result<()> {
        let state = &Record::define(&mut self.source, scan.state_scalars());
        let [initial, inputs, outputs] = self.scan_arrays(scan, state);
        let levels = Levels {
            scan,
            state,
            combine: state.define_combine(&mut self.source, &scan.combine),
            initial,
            index: index_type(scan.extents.iter().product()),
        };
        self.scan_level(&levels, scan.extents[1], &inputs, &outputs)
    }

    /// The first state, the inputs and the outputs.
    fn scan_arrays<'a>(&self, scan: &Scan, record: &'a Record) -> [States<'a>; 3] {
        let inputs: Vec<BufferId> = scan.inputs.iter().map(|input| input.buffer).collect();
        [&scan.initial, &inputs, &scan.outputs].map(|buffers| {
            let arrays = buffers.iter().zip(&scan.inputs).map(|(&buffer, input)| (self.place(buffer), input.scalar));
            States { record, arrays: arrays.collect() }
        })
    }

    fn scan_level(&mut self, levels: &Levels, length: usize, inputs: &States, outputs: &States) -> Result<()> {
        let [outer, _, inner] = levels.scan.extents;
        let lines = outer * inner;
        // Whole lines suit threads only if there are many, and neighbours read neighbouring addresses.
        if length <= CHUNK || (lines >= FULL_OCCUPANCY / 4 && inner >= CHUNK) {
            return self.scan_chunks(levels, [length, length], inputs, None, outputs);
        }
        let tile = Tile::for_lines(levels, length);
        let chunks = length.div_ceil(tile.map_or(CHUNK, Tile::length));
        if let Some(tile) = tile.filter(|_| chunks == 1) {
            return self.scan_tiles(levels, (length, tile), Pass::Outputs(None), [inputs, outputs]);
        }
        let totals = self.scratch_states(levels.state, lines * chunks)?;
        match tile {
            Some(tile) => self.scan_tiles(levels, (length, tile), Pass::Totals, [inputs, &totals])?,
            None => self.reduce_chunks(levels, length, inputs, &totals)?,
        }
        if levels.scan.only_last {
            return self.scan_level(levels, chunks, &totals, outputs);
        }
        let ends = self.scratch_states(levels.state, lines * chunks)?;
        self.scan_level(levels, chunks, &totals, &ends)?;
        let carries = Carries { totals, ends };
        match tile {
            Some(tile) => self.scan_tiles(levels, (length, tile), Pass::Outputs(Some(&carries)), [inputs, outputs]),
            None => self.scan_chunks(levels, [length, CHUNK], inputs, Some(&carries), outputs),
        }
    }

    fn scratch_states<'a>(&mut self, record: &'a Record, elements: usize) -> Result<States<'a>> {
        let arrays = record.scalars.iter().map(|&scalar| Ok((self.scratch(elements, scalar.bytes())?, scalar)));
        Ok(States { record, arrays: arrays.collect::<Result<_>>()? })
    }

    fn reduce_chunks(&mut self, levels: &Levels, length: usize, inputs: &States, totals: &States) -> Result<()> {
        let (Levels { combine, index, .. }, inner) = (levels, levels.scan.extents[2]);
        let mut signature = Signature::default();
        let (first, next) = (inputs.load(&mut signature, "at", "state"), inputs.load(&mut signature, "at", "next"));
        let store = totals.store(&mut signature, "i", "state");
        let body = format!(
            "{first}\n\
             for ({index} k = begin + 1; k < end; k++) {{\n\
             at += {inner};\n{next}\n{combine}(state, next);\n\
             }}\n{store}\n"
        );
        self.launch_chunks(levels, [length, CHUNK], signature, &body)
    }

    /// Scans each chunk from the initial state, or from the element of `carries` for the chunk before it.
    fn scan_chunks(
        &mut self,
        levels: &Levels,
        sizes: [usize; 2],
        inputs: &States,
        carries: Option<&Carries>,
        outputs: &States,
    ) -> Result<()> {
        let (Levels { combine, index, .. }, inner) = (levels, levels.scan.extents[2]);
        let mut signature = Signature::default();
        let start = levels.start(&mut signature, carries, "begin == 0", &format!("i - {inner}"));
        let next = inputs.load(&mut signature, "at", "next");
        let [each, last] = stores(levels.scan, outputs, &mut signature);
        let [length, chunk] = sizes;
        if length > CHUNK && levels.scan.combine.rounds() {
            // A thread that takes a whole line cuts it into blocks itself.
            let block = CHUNK.max(chunk.isqrt());
            let state = &levels.state.name;
            let [limits, cap] = levels.cap_by_carries(&mut signature, carries, "i");
            let is_wanted = if levels.scan.only_last { "k + 1 == stop" } else { "true" };
            let body = format!(
                "{start}\n{limits}\
                 for ({index} first = begin; first < end; first += {block}) {{\n\
                 const {index} stop = end - first > {block} ? first + {block} : end;\n\
                 {state} before = state, local = state;\n\
                 for ({index} k = first; k < stop; k++, at += {inner}) {{\n\
                 {next}\n\
                 if (k == first) local = next; else {combine}(local, next);\n\
                 if ({is_wanted}) state = before, {combine}(state, local);\n\
                 {cap}{each}\
                 }}\n\
                 }}\n{last}"
            );
            return self.launch_chunks(levels, sizes, signature, &body);
        }
        let body = format!(
            "{start}\n\
             for ({index} k = begin; k < end; k++, at += {inner}) {{\n\
             {next}\n{combine}(state, next);\n{each}\
             }}\n{last}"
        );
        self.launch_chunks(levels, sizes, signature, &body)
    }

    /// Runs `body` for each chunk `i` of `[outer, chunks, inner]`, which spans `begin..end` from the element `at`.
    fn launch_chunks(
        &mut self,
        levels: &Levels,
        sizes: [usize; 2],
        mut signature: Signature,
        body: &str,
    ) -> Result<()> {
        let ([outer, _, inner], [length, chunk]) = (levels.scan.extents, sizes);
        let (index, state, chunks) = (levels.index, &levels.state.name, length.div_ceil(chunk.max(1)).max(1));
        signature.number("length", length);
        signature.number("chunk", chunk);
        signature.number("chunks", chunks);
        let body = format!(
            "const {index} line = i / {inner} / ({index})chunks, begin = i / {inner} % ({index})chunks * ({index})chunk;\n\
             const {index} end = begin + chunk < length ? begin + chunk : length;\n\
             {index} at = (line * ({index})length + begin) * {inner} + i % {inner};\n\
             {state} state, next;\n{body}"
        );
        self.launch_each(signature, index, outer * chunks * inner, &body)
    }
}

/// The statements that store `state` after each element `at`, and those at the end of chunk `i`.
fn stores(scan: &Scan, outputs: &States, signature: &mut Signature) -> [String; 2] {
    let store = outputs.store(signature, if scan.only_last { "i" } else { "at" }, "state") + "\n";
    if scan.only_last { [String::new(), store] } else { [store, String::new()] }
}
