//! The vector instructions, under VEX and under EVEX.

use super::text::{decode, every_address, operand_text};
use crate::vector_jit::x86::assembler::{Assembler, Operand};
use crate::vector_jit::x86::function::Width;
use crate::vector_jit::x86::opcodes::*;

/// An opcode, and the instructions that it is meant to be with AVX2 and with AVX-512.
///
/// In those, `R` is the register of the `reg` field, `V` the extra source, and `M` the register or memory of the `r/m`
/// field. `A` is that field if it must be memory. Each is as wide as a vector, unless
/// a fraction such as `/2` or a number of bytes such as `:4` follows.
struct Row {
    source: &'static str,
    opcode: Opcode,
    avx2: Option<&'static str>,
    avx512: Option<&'static str>,
}

macro_rules! rows {
    ($($opcode:expr => $avx2:tt $(, $avx512:tt)?;)*) => {
        [$(Row {
            source: stringify!($opcode),
            opcode: $opcode,
            avx2: rows!(@last $avx2),
            avx512: rows!(@last $avx2 $($avx512)?),
        }),*]
    };
    (@last $first:tt $last:tt) => { rows!(@last $last) };
    (@last -) => { None };
    (@last $text:literal) => { Some($text) };
}

/// One text stands for both widths, and `-` for a width that does not use the opcode.
const ROWS: &[Row] = &rows! {
    LOAD => "vmovups R M";
    LOAD.sized(true) => "vmovupd R M";
    STORE => "vmovups M R";
    STORE.sized(true) => "vmovupd M R";
    LOAD_BYTES => "vpmovzxbd R M/4";
    WIDEN_WORDS => "vpmovzxwd R M/2";
    BROADCAST[0] => "vpbroadcastb R M:1";
    BROADCAST[1] => "vpbroadcastw R M:2";
    BROADCAST[2] => "vpbroadcastd R M:4";
    BROADCAST[3] => "vpbroadcastq R M:8";
    BROADCAST[4] => "vbroadcasti128 R A:16", -;
    BROADCAST[5] => "vmovups R M", -;
    store(1, 0) => "vpextrb A:1 R:16 0";
    store(1, 12) => "vpextrb A:1 R:16 12", -;
    store(2, 0) => "vpextrw A:2 R:16 0";
    store(2, 12) => "vpextrw A:2 R:16 6", -;
    store(4, 0) => "vmovss A:4 R:16";
    store(4, 12) => "vextractps A:4 R:16 3", -;
    store(8, 0) => "vmovsd A:8 R:16";
    store(8, 8) => "vmovhps A:8 R:16", -;
    store(16, 0) => "vmovups A:16 R:16", -;
    store(32, 0) => "vmovups A R", -;

    ADD => "vaddps R V M";
    ADD.sized(true) => "vaddpd R V M";
    MUL => "vmulps R V M";
    MUL.sized(true) => "vmulpd R V M";
    SUB => "vsubps R V M";
    SUB.sized(true) => "vsubpd R V M";
    DIV => "vdivps R V M";
    DIV.sized(true) => "vdivpd R V M";
    SQRT => "vsqrtps R M";
    SQRT.sized(true) => "vsqrtpd R M";
    MIN => "vminps R V M";
    MIN.sized(true) => "vminpd R V M";
    MAX => "vmaxps R V M";
    MAX.sized(true) => "vmaxpd R V M";
    EQUAL => "vcmpps R V M 0", "vcmpps k1 V M 0 ; vpmovm2d R k1";
    EQUAL.sized(true) => "vcmppd R V M 0", "vcmppd k1 V M 0 ; vpmovm2q R k1";
    LESS => "vcmpps R V M 17", "vcmpps k1 V M 17 ; vpmovm2d R k1";
    LESS.sized(true) => "vcmppd R V M 17", "vcmppd k1 V M 17 ; vpmovm2q R k1";
    LESS_OR_EQUAL => "vcmpps R V M 18", "vcmpps k1 V M 18 ; vpmovm2d R k1";
    LESS_OR_EQUAL.sized(true) => "vcmppd R V M 18", "vcmppd k1 V M 18 ; vpmovm2q R k1";
    UNORDERED => "vcmpps R V M 3", "vcmpps k1 V M 3 ; vpmovm2d R k1";
    UNORDERED.sized(true) => "vcmppd R V M 3", "vcmppd k1 V M 3 ; vpmovm2q R k1";
    NOT_EQUAL => "vcmpps R V M 4", "vcmpps k1 V M 4 ; vpmovm2d R k1";
    NOT_EQUAL.sized(true) => "vcmppd R V M 4", "vcmppd k1 V M 4 ; vpmovm2q R k1";
    ROUND_EVEN => "vroundps R M 8", "vrndscaleps R M 8";
    ROUND_EVEN.sized(true) => "vroundpd R M 8", "vrndscalepd R M 8";
    FLOOR => "vroundps R M 9", "vrndscaleps R M 9";
    FLOOR.sized(true) => "vroundpd R M 9", "vrndscalepd R M 9";
    CEIL => "vroundps R M 10", "vrndscaleps R M 10";
    TRUNCATE => "vroundps R M 11", "vrndscaleps R M 11";
    CEIL.sized(true) => "vroundpd R M 10", "vrndscalepd R M 10";
    TRUNCATE.sized(true) => "vroundpd R M 11", "vrndscalepd R M 11";
    MULTIPLY_THEN_ADD => "vfmadd213ps R V M";
    MULTIPLY_THEN_ADD.sized(true) => "vfmadd213pd R V M";
    ADD_PRODUCT => "vfmadd231ps R V M";
    ADD_PRODUCT.sized(true) => "vfmadd231pd R V M";

    SHIFT_LEFT => "vpsllvd R V M";
    SHIFT_LEFT.sized(true) => "vpsllvq R V M";
    SHIFT_RIGHT => "vpsrlvd R V M";
    SHIFT_RIGHT.sized(true) => "vpsrlvq R V M";
    SHIFT_RIGHT_SIGNED => "vpsravd R V M";
    SHIFT_LEFT.by(4).unwrap() => "vpslld R V 4";
    SHIFT_RIGHT.by(16).unwrap() => "vpsrld R V 16";
    SHIFT_RIGHT_SIGNED.by(28).unwrap() => "vpsrad R V 28";
    INTEGER_ADD[0] => "vpaddd R V M";
    INTEGER_ADD[1] => "vpaddq R V M";
    INTEGER_SUB[0] => "vpsubd R V M";
    INTEGER_SUB[1] => "vpsubq R V M";
    INTEGER_EQUAL[0] => "vpcmpeqd R V M", "vpcmpeqd k1 V M ; vpmovm2d R k1";
    INTEGER_EQUAL[1] => "vpcmpeqq R V M", "vpcmpeqq k1 V M ; vpmovm2q R k1";
    INTEGER_GREATER[0] => "vpcmpgtd R V M", "vpcmpgtd k1 V M ; vpmovm2d R k1";
    INTEGER_GREATER[1] => "vpcmpgtq R V M", "vpcmpgtq k1 V M ; vpmovm2q R k1";
    INTEGER_MAX[0] => "vpmaxud R V M";
    INTEGER_MAX[1] => "vpmaxsd R V M";
    INTEGER_MIN[0] => "vpminud R V M";
    INTEGER_MIN[1] => "vpminsd R V M";
    INTEGER_MUL => "vpmulld R V M";
    MUL_HALVES => "vpmuludq R V M";
    INTEGER_ABS => "vpabsd R M";
    AND => "vpand R V M", "vpandd R V M";
    AND_NOT => "vpandn R V M", "vpandnd R V M";
    OR => "vpor R V M", "vpord R V M";
    XOR => "vpxor R V M", "vpxord R V M";
    BLEND.with(13 << 4) => "vblendvps R V M ymm13", -;
    MIX.with(200) => "vpblendd R V M 200", -;
    CHOOSE_BITS => -, "vpternlogd R V M 202";

    WIDEN_TO_64[0] => "vpmovzxdq R M/2";
    WIDEN_TO_64[1] => "vpmovsxdq R M/2";
    I32_TO_F32 => "vcvtdq2ps R M";
    I32_TO_F64 => "vcvtdq2pd R M/2";
    F32_TO_I32 => "vcvttps2dq R M";
    F64_TO_I32 => "vcvttpd2dq R/2 M";
    F32_TO_F64 => "vcvtps2pd R M/2";
    F64_TO_F32 => "vcvtpd2ps R/2 M";
    F16_TO_F32 => "vcvtph2ps R M/2";
    F32_TO_F16 => "vcvtps2ph M/2 R 0";
    PACK_TO_WORDS => "vpackusdw R:16 V:16 M:16", -;
    PACK_TO_BYTES => "vpackuswb R:16 V:16 M:16", -;
    NARROW_TO_BYTES => -, "vpmovdb M/4 R";
    NARROW_TO_WORDS => -, "vpmovdw M/2 R";
    NARROW_TO_32 => -, "vpmovqd M/2 R";

    HIGH_HALF[0] => "vextracti128 M/2 R 1", -;
    HIGH_HALF[1] => -, "vextracti32x8 M/2 R 1";
    JOIN_HALVES[0] => "vinserti128 R V M/2 1", -;
    JOIN_HALVES[1] => -, "vinserti32x8 R V M/2 1";
    EVEN_ELEMENTS => "vshufps R V M 136", -;
    EVEN_THEN_ODD_ELEMENTS => "vshufps R V M 216", -;
    ALTERNATE[0] => "vunpcklps R V M", -;
    ALTERNATE[1] => "vunpckhps R V M", -;
    ALTERNATE[0].sized(true) => "vunpcklpd R V M", -;
    ALTERNATE[1].sized(true) => "vunpckhpd R V M", -;
    JOIN_HIGH_HALVES => "vperm2i128 R V M 49", -;
    PERMUTE => "vpermd R V M", -;
    SWAP_NEIGHBOURS[0] => "vpermq R M 78";
    SWAP_NEIGHBOURS[1] => "vpshufd R M 78";
    SWAP_NEIGHBOURS[2] => "vpshufd R M 177";
    SWAP_MIDDLE_QUARTERS => "vpermq R M 216", -;
    PACK_HALVES[0] => "vpackusdw R V M", -;
    PACK_HALVES[1] => "vpackuswb R V M", -;
    SHUFFLE_BYTES => "vpshufb R V M", -;
    ROTATE_LEFT.with(13) => -, "vprold R V 13";
    SWAP_HALVES => -, "vshufi32x4 R V M 78";
};

/// The assembler adds these by itself, in comparisons and in masked moves.
const IMPLIED: [&str; 2] = ["EXPAND_MASK", "SET_MASK"];

#[derive(Clone, Copy)]
struct Fields {
    register: u8,
    other: u8,
    operand: Operand,
}

fn expected(template: &str, width: Width, fields: Fields) -> String {
    let word_text = |word: &str| {
        let (field, size) = word.split_at(1);
        let bytes = match (size.strip_prefix('/'), size.strip_prefix(':')) {
            (Some(parts), _) => width.bytes() / parts.parse::<usize>().unwrap(),
            (_, Some(bytes)) => bytes.parse().unwrap(),
            _ => width.bytes(),
        };
        let register = |number: u8| match bytes {
            64 => format!("zmm{number}"),
            32 => format!("ymm{number}"),
            _ => format!("xmm{number}"),
        };
        match (field, fields.operand) {
            ("R", _) => register(fields.register),
            ("V", _) => register(fields.other),
            ("M", Operand::Register(number)) => register(number),
            ("M" | "A", address) => operand_text(address, bytes),
            _ => word.to_owned(),
        }
    };
    Vec::from_iter(template.split(' ').map(word_text)).join(" ").replace(" ;", ";")
}

fn check(opcode: Opcode, template: &str, width: Width, mut fields: Fields) {
    if !template.contains('V') {
        fields.other = 0;
    }
    let mut assembler = Assembler::new(width);
    assembler.vector(opcode, fields.register, fields.other, fields.operand);
    assert_eq!(decode(&assembler.bytes), expected(template, width, fields), "{:02x?}", assembler.bytes);
}

#[test]
fn every_opcode_with_every_register_and_address() {
    let addresses = every_address();
    for row in ROWS {
        for (width, template) in [(Width::Avx2, row.avx2), (Width::Avx512, row.avx512)] {
            let Some(template) = template else { continue };
            let count = width.registers();
            let registers = (0..if template.contains('A') { 0 } else { count as u8 }).map(Operand::Register);
            // The fields advance at different rates, so that each bit of one meets both values of each bit of another.
            for (at, operand) in registers.cycle().take(4 * count).chain(addresses.iter().copied()).enumerate() {
                let fields = Fields { register: (at / 3 % count) as u8, other: (at * 5 / 7 % count) as u8, operand };
                check(row.opcode, template, width, fields);
            }
        }
    }
}

#[test]
fn every_opcode_has_a_row() {
    let constants = include_str!("../opcodes.rs").lines().filter_map(|line| line.strip_prefix("pub const "));
    let names =
        Vec::from_iter(constants.filter(|rest| !rest.starts_with("fn ")).filter_map(|rest| rest.split(':').next()));
    assert!(names.contains(&"LOAD"));
    for name in names {
        let has_row = ROWS.iter().any(|row| row.source.split(['.', '[']).next() == Some(name));
        assert!(has_row || IMPLIED.contains(&name), "{name}");
    }
}

#[test]
fn a_masked_move_sets_its_mask_first() {
    let moves = [
        (LOAD, 16, "vmovups R A {k2} {z}"),
        (LOAD.sized(true), 8, "vmovupd R A {k2} {z}"),
        (LOAD_BYTES, 16, "vpmovzxbd R A/4 {k2} {z}"),
        (WIDEN_WORDS, 16, "vpmovzxwd R A/2 {k2} {z}"),
        (STORE, 16, "vmovups A R {k2}"),
        (STORE.sized(true), 8, "vmovupd A R {k2}"),
        (NARROW_TO_BYTES, 16, "vpmovdb A/4 R {k2}"),
        (NARROW_TO_WORDS, 16, "vpmovdw A/2 R {k2}"),
    ];
    for (opcode, lanes, template) in moves {
        for (at, operand) in every_address().into_iter().enumerate() {
            let count = 1 + at % (lanes - 1);
            let template = format!("mov rdx {} ; kmovw k2 edx ; {template}", (1 << count) - 1);
            let fields = Fields { register: (at % 32) as u8, other: 0, operand };
            check(opcode.first(count, lanes), &template, Width::Avx512, fields);
        }
    }
}

#[test]
fn a_mask_is_set_again_only_if_it_may_have_changed() {
    let mut assembler = Assembler::new(Width::Avx512);
    let mut masks_after = |count, is_after_jump| {
        if is_after_jump {
            assembler.forget_mask();
        }
        assembler.vector(LOAD.first(count, 16), 0, 0, Operand::at(3, 0));
        decode(&assembler.bytes).matches("kmovw").count()
    };
    assert_eq!(
        [masks_after(3, false), masks_after(3, false), masks_after(5, false), masks_after(5, true)],
        [1, 1, 2, 3]
    );
}
