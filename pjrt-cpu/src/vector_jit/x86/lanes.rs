//! How elements sit in vector registers, and how they get there and back.
//!
//! A value is eight or sixteen elements. Narrow ones are zero-extended to 32 bits, a `Pred` is a 32-bit mask, and 64-bit ones take
//! two registers. Memory beyond the lanes that count is never touched.

use pjrt_compiler::plan::Scalar;

use super::function::{Address, Function, Source, Third, Value, Width};
use super::opcodes::{self as x86, Opcode};
use super::shuffles::is_shuffled;
use super::spacing::{LANES, Spacing, VECTOR_BYTES};

impl Function {
    pub(super) fn unary(&mut self, opcode: Opcode, source: Source) -> Source {
        self.emit(opcode, None, source, Third::None)
    }

    pub(super) fn binary(&mut self, opcode: Opcode, first: Source, second: Source) -> Source {
        if let Source::Constant(index) = second
            && let count = self.constants[index][0] as u8
            && self.constants[index] == [u64::from(count) * 0x1_0000_0001; 8]
            && let Some(shift) = opcode.by(count)
        {
            return self.emit(shift, Some(first), second, Third::None);
        }
        self.emit(opcode, Some(first), second, Third::None)
    }

    /// An op with a 32-bit constant as its second operand.
    pub(super) fn with_word(&mut self, opcode: Opcode, first: Source, word: u32) -> Source {
        let second = self.constant(Scalar::U32, word.into());
        self.binary(opcode, first, second)
    }

    pub(super) fn blend(&mut self, mask: Source, yes: Source, no: Source) -> Source {
        match self.width {
            Width::Avx2 => self.emit(x86::BLEND, Some(no), yes, Third::Mask(mask)),
            Width::Avx512 => self.emit(x86::CHOOSE_BITS, Some(yes), no, Third::Overwritten(mask)),
        }
    }

    /// Of 32-bit lanes. `None` if no single instruction does it.
    pub fn rotate_left(&mut self, [lanes, _]: Value, count: u8) -> Option<Value> {
        let rotated = match self.width {
            Width::Avx512 => self.emit(x86::ROTATE_LEFT.with(count), Some(lanes), lanes, Third::None),
            Width::Avx2 if count.is_multiple_of(8) => {
                let own_bytes = |lane: usize| 0x0302_0100 + 0x0404_0404 * (lane as u32 % 4);
                let [order, _] = self.by_lane(Scalar::U32, |lane| own_bytes(lane).rotate_left(count.into()).into());
                self.binary(x86::SHUFFLE_BYTES, lanes, order)
            }
            Width::Avx2 => return None,
        };
        Some([rotated; 2])
    }

    pub fn constant(&mut self, scalar: Scalar, bits: u64) -> Source {
        let pattern = match scalar {
            Scalar::Pred => 0u64.wrapping_sub(u64::from(bits != 0)),
            _ if scalar.bytes() == 8 => bits,
            _ => (bits & scalar.mask()) * 0x1_0000_0001,
        };
        self.vector_constant([pattern; 8])
    }

    /// `first + lane × step`, as an `I32` or `I64`.
    pub fn ramp(&mut self, scalar: Scalar, first: i64, step: i64) -> Value {
        self.by_lane(scalar, |lane| first.wrapping_add(step.wrapping_mul(lane as i64)) as u64)
    }

    /// A constant of 32- or 64-bit elements.
    pub(super) fn by_lane(&mut self, scalar: Scalar, bits: impl Fn(usize) -> u64) -> Value {
        let lanes = self.width.lanes();
        let per_half = lanes / 2;
        // A constant has room for AVX-512, so with AVX2 its lanes repeat.
        let lane = |lane: usize| bits(lane % lanes) & scalar.mask();
        [0, 1].map(|half| {
            self.vector_constant(std::array::from_fn(|word| match scalar.bytes() {
                8 => lane(per_half * half + word),
                _ => lane(2 * word) | lane(2 * word + 1) << 32,
            }))
        })
    }

    /// A single lane is copied to all. Otherwise those that do not count are zero, or repeat others.
    pub fn load(&mut self, scalar: Scalar, from: Spacing) -> Value {
        let size = scalar.bytes();
        if let Some(dense) = self.detour(scalar, from) {
            self.copy_lanes(scalar, from, dense);
            return self.load(scalar, dense);
        }
        let low = match (from.stride(scalar).filter(|_| from.lanes == LANES), size) {
            _ if self.width == Width::Avx512 => self.load_half(scalar, from, 0),
            (Some(1), 1) => self.unary(x86::LOAD_BYTES, from.lane(0)),
            (Some(1), 2) if scalar == Scalar::F16 => {
                let words = self.unary(x86::BROADCAST[(VECTOR_BYTES / 2).ilog2() as usize], from.lane(0));
                self.widen_words(words)
            }
            (Some(1), 2) => self.unary(x86::WIDEN_WORDS, from.lane(0)),
            (Some(-1), 4) => {
                let (turned, order) = (from.lane(LANES - 1), self.ramp(Scalar::I32, LANES as i64 - 1, -1)[0]);
                self.binary(x86::PERMUTE, order, turned)
            }
            (Some(2), 4) => {
                let (low, high) = (self.unary(x86::LOAD, from.lane(0)), Source::Memory(from.first.plus(28)));
                let mixed = self.binary(x86::EVEN_THEN_ODD_ELEMENTS, low, high);
                self.unary(x86::SWAP_MIDDLE_QUARTERS, mixed)
            }
            (Some(stride), _) if is_shuffled(scalar, stride.into()) => self.load_shuffled(scalar, from),
            _ => self.load_half(scalar, from, 0),
        };
        match scalar {
            Scalar::Pred => [self.with_word(x86::INTEGER_GREATER[0], low, 0); 2],
            _ if size == 8 && from.lanes > self.width.lanes() / 2 => [low, self.load_half(scalar, from, 1)],
            _ => [low; 2],
        }
    }

    /// Room in the frame, if AVX-512 has to take these lanes through there.
    fn detour(&mut self, scalar: Scalar, spacing: Spacing) -> Option<Spacing> {
        let is_needed = self.width == Width::Avx512 && spacing.lanes > 1 && spacing.stride(scalar) != Some(1);
        let bytes = self.width.lanes() * scalar.bytes();
        is_needed.then(|| Spacing::dense(Address::Frame(self.reserve(bytes)), scalar, spacing.lanes))
    }

    fn copy_lanes(&mut self, scalar: Scalar, from: Spacing, to: Spacing) {
        for lane in 0..from.lanes {
            let element = self.unary(x86::BROADCAST[scalar.bytes().ilog2() as usize], from.lane(lane));
            self.write(x86::store(scalar.bytes(), 0), to.lane(lane), element);
        }
    }

    /// One instruction for one register of adjacent lanes, and its memory. It needs AVX-512.
    fn masked(&self, opcodes: [Opcode; 3], scalar: Scalar, spacing: Spacing, half: usize) -> (Opcode, Source) {
        let (size, all) = (scalar.bytes(), self.width.bytes() / scalar.bytes().max(4));
        let opcode = opcodes[size.ilog2().min(2) as usize].sized(size == 8);
        (opcode.first(spacing.lanes - half * all, all), spacing.lane(half * all))
    }

    fn load_half(&mut self, scalar: Scalar, from: Spacing, half: usize) -> Source {
        if self.width == Width::Avx512 && from.lanes > 1 {
            let (opcode, memory) = self.masked([x86::LOAD_BYTES, x86::WIDEN_WORDS, x86::LOAD], scalar, from, half);
            return self.unary(opcode, memory);
        }
        let per_half = LANES / 2;
        if scalar.bytes() == 8 && from.stride(scalar) == Some(2) && from.lanes >= per_half * (half + 1) {
            // The second load starts one element early, so that it ends with the last lane.
            let first = from.first.plus(from.step * (per_half * half) as i32);
            let low = self.unary(x86::LOAD, Source::Memory(first));
            let mixed = self.binary(x86::MIX.with(0b1100_1100), low, Source::Memory(first.plus(24)));
            return self.unary(x86::SWAP_MIDDLE_QUARTERS, mixed);
        }
        let (words, mut whole) = (scalar.bytes().div_ceil(4), None);
        for (lane, length) in from.runs(scalar, half) {
            let copies = self.unary(x86::BROADCAST[(scalar.bytes() * length).ilog2() as usize], from.lane(lane));
            let mask = ((1usize << (words * length)) - 1) << (words * lane % LANES);
            whole = Some(whole.map_or(copies, |whole| self.binary(x86::MIX.with(mask as u8), whole, copies)));
        }
        let whole = whole.expect("a lane counts");
        if scalar.bytes() < 4 { self.with_word(x86::AND, whole, (1 << scalar.bits()) - 1) } else { whole }
    }

    pub fn store(&mut self, scalar: Scalar, mut value: Value, to: Spacing) {
        let size = scalar.bytes();
        if let Some(dense) = self.detour(scalar, to) {
            self.store(scalar, value, Spacing { lanes: self.width.lanes(), ..dense });
            return self.copy_lanes(scalar, dense, to);
        }
        if scalar == Scalar::Pred {
            value[0] = self.with_word(x86::AND, value[0], 1);
        }
        if self.width == Width::Avx512 && to.lanes > 1 {
            let opcodes = [x86::NARROW_TO_BYTES, x86::NARROW_TO_WORDS, x86::STORE];
            for (half, register) in value.into_iter().enumerate().take((size * to.lanes).div_ceil(self.width.bytes())) {
                let (opcode, memory) = self.masked(opcodes, scalar, to, half);
                self.write(opcode, memory, register);
            }
            return;
        }
        if size < 4 && to.lanes == LANES && to.stride(scalar) == Some(1) {
            let words = self.pack_to_words(value[0]);
            let packed = if size == 1 { self.binary(x86::PACK_TO_BYTES, words, words) } else { words };
            return self.write(x86::store(size * LANES, 0), to.lane(0), packed);
        }
        for (half, register) in value.into_iter().enumerate().take(size.div_ceil(4)) {
            let mut upper = None;
            for (lane, length) in to.runs(scalar, half) {
                let byte = lane * size.max(4) % VECTOR_BYTES;
                let part = match byte {
                    ..16 => register,
                    _ => *upper.get_or_insert_with(|| self.high_half(register)),
                };
                self.write(x86::store(size * length, byte % 16), to.lane(lane), part);
            }
        }
    }

    /// Overwrites a fixed register, or a vector in the frame.
    pub fn assign(&mut self, place: Source, source: Source) {
        self.write(if matches!(place, Source::Fixed(_)) { x86::LOAD } else { x86::STORE }, place, source);
    }

    /// The same, for a value that has just been computed and has no other use.
    pub fn assign_result(&mut self, place: Source, result: Source) {
        if !(matches!((place, result), (Source::Fixed(_), Source::Virtual(_))) && self.redirect(result, place)) {
            self.assign(place, result);
        }
    }

    /// What a place holds now.
    pub fn copy(&mut self, place: Value) -> Value {
        let low = self.unary(x86::LOAD, place[0]);
        [low, if place[0] == place[1] { low } else { self.unary(x86::LOAD, place[1]) }]
    }

    /// `value` in the first `lanes`, and `filler` in the others.
    pub fn first_lanes(&mut self, scalar: Scalar, value: Value, lanes: usize, filler: Source) -> Value {
        let (words, all) = (lanes * scalar.bytes().div_ceil(4), self.width.lanes());
        let mut mix = |half: usize| match words.saturating_sub(all * half) {
            0 => filler,
            own if own >= all => value[half],
            own if self.width == Width::Avx2 => self.binary(x86::MIX.with((1 << own) - 1), filler, value[half]),
            own => {
                let [mask, _] = self.by_lane(Scalar::U32, |word| if word < own { u64::MAX } else { 0 });
                self.blend(mask, value[half], filler)
            }
        };
        if scalar.bytes() == 8 { [mix(0), mix(1)] } else { [mix(0); 2] }
    }

    /// Combines all lanes with each other, which leaves the result in every one.
    pub fn fold(&mut self, scalar: Scalar, value: Value, combine: impl Fn(&mut Self, Value, Value) -> Value) -> Value {
        let mut total = if scalar.bytes() == 8 { combine(self, [value[0]; 2], [value[1]; 2]) } else { value };
        if self.width == Width::Avx512 {
            let swapped = self.binary(x86::SWAP_HALVES, total[0], total[0]);
            total = combine(self, total, [swapped; 2]);
        }
        for swap in x86::SWAP_NEIGHBOURS.into_iter().take(if scalar.bytes() == 8 { 2 } else { 3 }) {
            let swapped = self.unary(swap, total[0]);
            total = combine(self, total, [swapped; 2]);
        }
        total
    }

    /// Combines the lanes of each register, and gives the results as the first lanes of one value. It needs AVX2.
    pub fn fold_each(
        &mut self,
        scalar: Scalar,
        registers: &[Source],
        combine: impl Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let elements = x86::ALTERNATE;
        let pairs = x86::ALTERNATE.map(|opcode| opcode.sized(true));
        let halves = [x86::JOIN_HALVES[0], x86::JOIN_HIGH_HALVES];
        let levels = [elements, pairs, halves];

        // Each level halves the registers, and the lanes in which each total is still spread.
        let mut registers = registers.to_vec();
        for shuffles in &levels[usize::from(scalar.bytes() == 8)..] {
            let merge = |pair: &[Source]| {
                let [low, high] = shuffles.map(|shuffle| self.binary(shuffle, pair[0], pair[pair.len() - 1]));
                combine(self, [low; 2], [high; 2])[0]
            };
            registers = registers.chunks(2).map(merge).collect();
        }
        [registers[0], registers[registers.len() - 1]]
    }

    pub(super) fn high_half(&mut self, register: Source) -> Source {
        self.unary(x86::HIGH_HALF[self.width as usize], register)
    }

    /// The lower halves of two registers, as one.
    pub(super) fn join(&mut self, low: Source, high: Source) -> Source {
        self.binary(x86::JOIN_HALVES[self.width as usize], low, high)
    }

    /// 16-bit elements in their lanes. A later reader may take `words` itself, and then this has no reader left.
    pub(super) fn widen_words(&mut self, words: Source) -> Source {
        let lanes = self.unary(x86::WIDEN_WORDS, words);
        if let Source::Virtual(index) = lanes {
            self.packed_words.insert(index, words);
        }
        lanes
    }

    pub(super) fn pack_to_words(&mut self, lanes: Source) -> Source {
        if let Source::Virtual(index) = lanes
            && self.virtuals[index].piece == self.current
            && let Some(&words) = self.packed_words.get(&index)
        {
            return words;
        }
        if self.width == Width::Avx512 {
            return self.unary(x86::NARROW_TO_WORDS, lanes);
        }
        let high = self.high_half(lanes);
        self.binary(x86::PACK_TO_WORDS, lanes, high)
    }

    /// Applies an instruction that makes a register of 64-bit elements of half a register of 32-bit ones.
    pub(super) fn widen(&mut self, opcode: Opcode, lanes: Source) -> Value {
        let high = self.high_half(lanes);
        [self.unary(opcode, lanes), self.unary(opcode, high)]
    }

    /// The low 32 bits of 64-bit elements.
    pub(super) fn truncate(&mut self, [low, high]: Value) -> Source {
        if self.width == Width::Avx512 {
            let [low, high] = [low, high].map(|half| self.unary(x86::NARROW_TO_32, half));
            return self.join(low, high);
        }
        let mixed = self.binary(x86::EVEN_ELEMENTS, low, high);
        self.unary(x86::SWAP_MIDDLE_QUARTERS, mixed)
    }
}
