//! Lanes that are a few elements apart in memory, moved as whole vectors and put in order by shuffles. It needs AVX2.
//!
//! A load reads only between its first lane and its last. A store writes whole vectors only where the lanes of several
//! values leave no gap.

use pjrt_compiler::plan::Scalar;

use super::function::{Function, Source, Value, Width};
use super::opcodes as x86;
use super::spacing::{LANES, Spacing, VECTOR_BYTES};

/// A shuffle of bytes stays within each half of a register.
const HALF_BYTES: i32 = VECTOR_BYTES as i32 / 2;
const HALF_LANES: i32 = LANES as i32 / 2;
/// The index with which it gives a zero byte.
const ZERO_BYTE: u8 = 0x80;
/// With a longer stride, a vector of 32-bit elements holds too few lanes.
const LONGEST_STRIDE: i64 = 4;

/// Whether [`Function::load_shuffled`] takes lanes that are `stride` elements apart.
pub fn is_shuffled(scalar: Scalar, stride: i64) -> bool {
    let size = scalar.bytes() as i64;
    match size {
        _ if matches!(stride, 0 | 1) || stride.abs() > i64::from(HALF_BYTES) => false,
        1 | 2 => (i64::from(HALF_LANES - 1) * stride.abs() + 1) * size <= i64::from(HALF_BYTES),
        _ => size == 4 && stride.abs() <= LONGEST_STRIDE,
    }
}

/// Whether [`Function::store_interleaved`] takes so many values.
pub fn can_interleave(scalar: Scalar, count: usize) -> bool {
    let fits = scalar.bytes() >= 4 || scalar != Scalar::Pred && count <= 4 / scalar.bytes();
    fits && (2..=LANES).contains(&count)
}

impl Function {
    /// All lanes count.
    pub(super) fn load_shuffled(&mut self, scalar: Scalar, from: Spacing) -> Source {
        if scalar.bytes() == 4 { self.pick_words(from) } else { self.pick_bytes(scalar, from) }
    }

    /// Each half of the register is loaded with the bytes around its four lanes.
    fn pick_bytes(&mut self, scalar: Scalar, from: Spacing) -> Source {
        let size = scalar.bytes() as i32;
        let last = from.step * (LANES as i32 - 1);
        let end = last.max(0) + size;
        let window = 1 << (last.abs() + size).min(HALF_BYTES).ilog2();
        let starts = [0, HALF_LANES].map(|first| {
            let lowest = (from.step * first).min(from.step * (first + HALF_LANES - 1));
            lowest.min(end - window)
        });
        let broadcast = x86::BROADCAST[i32::ilog2(window) as usize];
        let [low, high] = starts.map(|start| self.unary(broadcast, Source::Memory(from.first.plus(start))));
        let both = self.binary(x86::MIX.with(0xf0), low, high);
        let [order, _] = self.by_lane(Scalar::U32, |lane| {
            let first = from.step * lane as i32 - starts[lane / HALF_LANES as usize];
            u32::from_le_bytes([0, 1, 2, 3].map(|byte| if byte < size { (first + byte) as u8 } else { ZERO_BYTE }))
                .into()
        });
        self.binary(x86::SHUFFLE_BYTES, both, order)
    }

    /// Blends vectors in which the lanes are at different places, and then permutes them.
    fn pick_words(&mut self, from: Spacing) -> Source {
        let element = |lane: usize| from.step / 4 * lane as i32;
        let last = element(LANES - 1);
        let mut places = [None; LANES];
        let mut blended = None;
        while let Some(missing) = places.iter().position(Option::is_none) {
            let is_free = |place: &i32| (0..LANES as i32).contains(place) && !places.contains(&Some(*place));
            let held_from = |start: i32| -> Vec<(usize, i32)> {
                let placed = (0..LANES).map(|lane| (lane, element(lane) - start));
                placed.filter(|(lane, place)| places[*lane].is_none() && is_free(place)).collect()
            };
            let starts = last.min(0)..=last.max(0) + 1 - LANES as i32;
            let start = starts.rev().max_by_key(|&start| held_from(start).len()).expect("the lanes span a vector");
            let mut held = held_from(start);
            let vector = if held.is_empty() {
                held.push((missing, (0..).find(is_free).expect("each lane has a place")));
                self.unary(x86::BROADCAST[2], Source::Memory(from.first.plus(4 * element(missing))))
            } else {
                self.unary(x86::LOAD, Source::Memory(from.first.plus(4 * start)))
            };
            let mut mask = 0;
            for (lane, place) in held {
                places[lane] = Some(place);
                mask |= 1 << place;
            }
            blended = Some(blended.map_or(vector, |earlier| self.binary(x86::MIX.with(mask), earlier, vector)));
        }
        let [order, _] = self.by_lane(Scalar::U32, |lane| places[lane].expect("all are placed") as u64);
        self.binary(x86::PERMUTE, order, blended.expect("there are lanes"))
    }

    /// Stores the values of a turn. Narrow ones that fill a vector together are packed into one.
    pub fn store_all(&mut self, scalar: Scalar, values: &[Value], spacings: &[Spacing]) {
        let count = (4 / scalar.bytes()).max(1);
        for (values, spacings) in values.chunks(count).zip(spacings.chunks(count)) {
            let is_next = |(number, spacing): (usize, &Spacing)| {
                let first = spacings[0].first.plus((number * LANES * scalar.bytes()) as i32);
                spacing.first == first && spacing.lanes == LANES && spacing.stride(scalar) == Some(1)
            };
            // A half float is still at hand as it was converted.
            let is_packed = count > 1 && scalar != Scalar::F16;
            if is_packed
                && values.len() == count
                && self.width == Width::Avx2
                && spacings.iter().enumerate().all(is_next)
            {
                let packed = self.pack(scalar, values);
                self.write(x86::STORE, Source::Memory(spacings[0].first), packed);
            } else {
                values.iter().zip(spacings).for_each(|(&value, &spacing)| self.store(scalar, value, spacing));
            }
        }
    }

    fn pack(&mut self, scalar: Scalar, values: &[Value]) -> Source {
        let mut registers: Vec<Source> = values.iter().map(|value| value[0]).collect();
        if scalar == Scalar::Pred {
            registers = registers.into_iter().map(|mask| self.with_word(x86::AND, mask, 1)).collect();
        }
        for opcode in &x86::PACK_HALVES[..values.len().ilog2() as usize] {
            registers = registers.chunks(2).map(|pair| self.binary(*opcode, pair[0], pair[1])).collect();
        }
        // The lower half has the first four lanes of each value, and the upper half the others.
        if values.len() == 2 {
            return self.unary(x86::SWAP_MIDDLE_QUARTERS, registers[0]);
        }
        let [order, _] = self.by_lane(Scalar::U32, |word| (word / 2 + word % 2 * HALF_LANES as usize) as u64);
        self.binary(x86::PERMUTE, order, registers[0])
    }

    /// Stores the first value at `to`, and each other one an element further.
    pub fn store_interleaved(&mut self, scalar: Scalar, values: &[Value], to: Spacing) {
        let size = scalar.bytes();
        if self.width == Width::Avx512 || to.lanes < LANES {
            for (number, &value) in values.iter().enumerate() {
                self.store(scalar, value, Spacing { first: to.first.plus((number * size) as i32), ..to });
            }
        } else if size < 4 {
            self.store_packed(scalar, values, to);
        } else {
            let mut address = to.first;
            for half in 0..size / 4 {
                for vector in self.interleave(size, &values.iter().map(|value| value[half]).collect::<Vec<_>>()) {
                    self.write(x86::STORE, Source::Memory(address), vector);
                    address = address.plus(VECTOR_BYTES as i32);
                }
            }
        }
    }

    /// The values of a lane fit 32 bits together.
    fn store_packed(&mut self, scalar: Scalar, values: &[Value], to: Spacing) {
        let mut packed = values[0][0];
        for (number, value) in (0..).zip(values).skip(1) {
            let shifted = self.with_word(x86::SHIFT_LEFT, value[0], number * scalar.bits());
            packed = self.binary(x86::OR, packed, shifted);
        }
        match to.step {
            2 => self.store(Scalar::U16, [packed; 2], to),
            4 => self.store(Scalar::U32, [packed; 2], to),
            _ => {
                // Each half drops every fourth byte, which leaves twelve.
                let kept = |lane: usize| [0, 1, 2, 3].map(|byte| ((lane % 4 * 4 + byte) * 4 / 3 % 16) as u8);
                let [order, _] = self.by_lane(Scalar::U32, |lane| u32::from_le_bytes(kept(lane)).into());
                let low = self.binary(x86::SHUFFLE_BYTES, packed, order);
                for (half, start) in [(low, 0), (self.high_half(low), HALF_LANES * to.step)] {
                    self.write(x86::store(8, 0), Source::Memory(to.first.plus(start)), half);
                    self.write(x86::store(4, 8), Source::Memory(to.first.plus(start + 8)), half);
                }
            }
        }
    }

    /// As many registers as are given, with an element of each in turn. An element has `size` bytes.
    fn interleave(&mut self, size: usize, registers: &[Source]) -> Vec<Source> {
        if registers.len() % 2 == 1 {
            return self.interleave_odd(size, registers);
        }
        let [even, odd] = [0, 1].map(|first| {
            let every_other: Vec<Source> = registers[first..].iter().step_by(2).copied().collect();
            self.interleave(size, &every_other)
        });
        let mut all = Vec::new();
        for (first, second) in even.into_iter().zip(odd) {
            let [low, high] = x86::ALTERNATE.map(|opcode| self.binary(opcode.sized(size == 8), first, second));
            all.extend([self.join(low, high), self.binary(x86::JOIN_HIGH_HALVES, low, high)]);
        }
        all
    }

    /// With an odd count, the elements of a register all go to different places, so one permutation serves all results.
    fn interleave_odd(&mut self, size: usize, registers: &[Source]) -> Vec<Source> {
        let count = registers.len();
        if count == 1 {
            return registers.to_vec();
        }
        let words = size / 4;
        let elements = LANES / words;
        let mut results = vec![None; count];
        for (number, &register) in registers.iter().enumerate() {
            let mut order = [0; LANES];
            let mut masks = vec![0; count];
            for word in 0..LANES {
                let position = word / words * count + number;
                let place = position % elements * words + word % words;
                order[place] = word as u64;
                masks[position / elements] |= 1 << place;
            }
            let [order, _] = self.by_lane(Scalar::U32, |word| order[word]);
            let permuted = self.binary(x86::PERMUTE, order, register);
            for (result, mask) in results.iter_mut().zip(masks) {
                *result = Some(result.map_or(permuted, |earlier| self.binary(x86::MIX.with(mask), earlier, permuted)));
            }
        }
        results.into_iter().flatten().collect()
    }
}
