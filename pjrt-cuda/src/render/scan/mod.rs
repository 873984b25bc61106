//! Scans, and reductions by a general function.
//!
//! A line that is too long for one thread or block is cut into chunks. One kernel reduces each chunk, the totals are
//! scanned in the same way, and a last kernel scans each chunk from the total before it. Operands never change sides.

mod tiles;

use pjrt_compiler::plan::{Place, Scan};
use pjrt_core::Result;
use tiles::{Pass, Tile};

use super::record::{Columns, Record};
use super::source::Signature;
use super::{FULL_OCCUPANCY, Renderer, index_type};

/// What one thread takes.
const CHUNK: usize = 32;

/// What all levels of one scan share.
struct Levels<'a> {
    scan: &'a Scan,
    state: &'a Record,
    combine: String,
    initial: Columns<'a>,
    /// The C type of indices.
    index: &'static str,
}

impl Levels<'_> {
    /// Statements that set `state` to the initial one in the first chunk, and in any other to the carry at `before`.
    fn start(&self, signature: &mut Signature, carries: Option<&Columns>, is_first: &str, before: &str) -> String {
        let initial = self.initial.load(signature, "0", "state");
        let Some(carries) = carries else { return initial };
        format!("if ({is_first}) {{\n{initial}\n}} else {{\n{}\n}}", carries.load(signature, before, "state"))
    }
}

/// Whether a thread takes a whole line.
pub(super) fn is_short(scan: &Scan) -> bool {
    scan.extents[1] <= CHUNK
}

impl Renderer<'_> {
    /// For a [short](is_short) scan: the number of lines, and statements that scan line `i`.
    pub(super) fn scan_line(&mut self, scan: &Scan, signature: &mut Signature) -> (usize, String) {
        let record = &Record::define(&mut self.source, scan.inputs.iter().map(|input| input.scalar).collect());
        let (combine, [outer, length, inner]) = (record.define_combine(&mut self.source, &scan.combine), scan.extents);
        let columns =
            |buffers: Vec<_>| Columns { record, places: buffers.into_iter().map(|id| self.place(id)).collect() };
        let start = columns(scan.initial.clone()).load(signature, "0", "state");
        let next = columns(scan.inputs.iter().map(|input| input.buffer).collect()).load(signature, "at", "next");
        let [each, last] = stores(scan, &columns(scan.outputs.clone()), signature);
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
        let state = &Record::define(&mut self.source, scan.inputs.iter().map(|input| input.scalar).collect());
        let columns = |places: Vec<Place>| Columns { record: state, places };
        let levels = Levels {
            scan,
            state,
            combine: state.define_combine(&mut self.source, &scan.combine),
            initial: columns(scan.initial.iter().map(|&buffer| self.place(buffer)).collect()),
            index: index_type(scan.extents.iter().product()),
        };
        let inputs = columns(scan.inputs.iter().map(|input| self.place(input.buffer)).collect());
        let outputs = columns(scan.outputs.iter().map(|&buffer| self.place(buffer)).collect());
        self.scan_level(&levels, scan.extents[1], &inputs, &outputs)
    }

    fn scan_level(&mut self, levels: &Levels, length: usize, inputs: &Columns, outputs: &Columns) -> Result<()> {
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
        let totals = self.scratch_columns(levels.state, lines * chunks)?;
        match tile {
            Some(tile) => self.scan_tiles(levels, (length, tile), Pass::Totals, [inputs, &totals])?,
            None => self.reduce_chunks(levels, length, inputs, &totals)?,
        }
        if levels.scan.only_last {
            return self.scan_level(levels, chunks, &totals, outputs);
        }
        let carries = self.scratch_columns(levels.state, lines * chunks)?;
        self.scan_level(levels, chunks, &totals, &carries)?;
        match tile {
            Some(tile) => self.scan_tiles(levels, (length, tile), Pass::Outputs(Some(&carries)), [inputs, outputs]),
            None => self.scan_chunks(levels, [length, CHUNK], inputs, Some(&carries), outputs),
        }
    }

    fn scratch_columns<'a>(&mut self, record: &'a Record, elements: usize) -> Result<Columns<'a>> {
        let places = record.scalars.iter().map(|scalar| self.scratch(elements, scalar.bytes()));
        Ok(Columns { record, places: places.collect::<Result<_>>()? })
    }

    fn reduce_chunks(&mut self, levels: &Levels, length: usize, inputs: &Columns, totals: &Columns) -> Result<()> {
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
        inputs: &Columns,
        carries: Option<&Columns>,
        outputs: &Columns,
    ) -> Result<()> {
        let (Levels { combine, index, .. }, inner) = (levels, levels.scan.extents[2]);
        let mut signature = Signature::default();
        let start = levels.start(&mut signature, carries, "begin == 0", &format!("i - {inner}"));
        let next = inputs.load(&mut signature, "at", "next");
        let [each, last] = stores(levels.scan, outputs, &mut signature);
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
fn stores(scan: &Scan, outputs: &Columns, signature: &mut Signature) -> [String; 2] {
    let store = outputs.store(signature, if scan.only_last { "i" } else { "at" }, "state") + "\n";
    if scan.only_last { [String::new(), store] } else { [store, String::new()] }
}
