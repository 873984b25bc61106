//! Sub-byte elements: a byte each on the host, and a stream of bits on a device, the first element lowest.
//!
//! Eight elements of `bits` bits fill `bits` bytes, so both directions go by groups of eight.

/// Packs `elements` in place, ignoring their spare bits.
pub(crate) fn pack(elements: &mut Vec<u8>, bits: usize) {
    let (count, mask) = (elements.len(), (1 << bits) - 1);
    let packed_len = (count * bits).div_ceil(8);
    for group in 0..count.div_ceil(8) {
        let members = elements[group * 8..count.min(group * 8 + 8)].iter().rev();
        let word = members.fold(0, |word, &element| word << bits | u64::from(element) & mask);
        let packed = &mut elements[group * bits..packed_len.min((group + 1) * bits)];
        packed.iter_mut().zip(word.to_le_bytes()).for_each(|(byte, value)| *byte = value);
    }
    elements.truncate(packed_len);
}

/// Fills `elements`, with zero in their spare bits.
pub(crate) fn unpack(packed: &[u8], bits: usize, elements: &mut [u8]) {
    let mask = (1 << bits) - 1;
    for (bytes, members) in packed.chunks(bits).zip(elements.chunks_mut(8)) {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        members.iter_mut().enumerate().for_each(|(at, element)| *element = (word >> (at * bits)) as u8 & mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_element_takes_the_low_bits() {
        let mut nibbles = vec![1, 2, 3, 0xff, 5];
        pack(&mut nibbles, 4);
        assert_eq!(nibbles, [0x21, 0xf3, 0x05]);
        let mut sixes = vec![0b11_1111, 0b00_0001, 0b10_0000];
        pack(&mut sixes, 6);
        assert_eq!(sixes, [0b0111_1111, 0, 0b10]);
    }

    #[test]
    fn every_width_and_length_comes_back_without_its_spare_bits() {
        for (bits, count) in [2, 4, 6].into_iter().flat_map(|bits| (0..40).map(move |count| (bits, count))) {
            let elements: Vec<u8> = (0..count).map(|at: u8| at.wrapping_mul(157) ^ 0xb5).collect();
            let mut packed = elements.clone();
            pack(&mut packed, bits);
            assert_eq!(packed.len(), (elements.len() * bits).div_ceil(8));
            let mut unpacked = vec![0xff; elements.len()];
            unpack(&packed, bits, &mut unpacked);
            assert!(unpacked.iter().zip(&elements).all(|(got, given)| *got == given & ((1 << bits) - 1)));
        }
    }
}
