//! The bytecode reader, on a program that is assembled here in each version of the container format.

use pjrt_core::ErrorCode;
use pjrt_stablehlo::read;

use crate::printed;

crate::trials!(
    every_version_reads_as_the_text,
    an_error_points_at_the_source_line,
    every_truncation_is_refused,
    what_is_too_new_is_unsupported,
    a_serialised_export_is_unwrapped,
);

pub const VERSIONS: [u64; 7] = [0, 1, 2, 3, 4, 5, 6];

pub const TEXT: &str = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = stablehlo.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %y = stablehlo.add %x, %c : tensor<2xf32>
  return %y : tensor<2xf32>
}";

#[rustfmt::skip]
const STRINGS: [&str; 16] = [
    "builtin", "vhlo", "module", "func_v1", "constant_v1", "add_v1", "return_v1", "main", "model.py", "value",
    "arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility", "public",
];

/// The parts that tests change.
#[derive(Default)]
struct Sample {
    version: u64,
    /// Replaces `add_v1`.
    op: Option<&'static str>,
    /// VHLO attributes from [`EXTRA`] on, of which the first becomes the module's `value`.
    extra: Vec<Vec<u8>>,
    /// Replaces the 2 of `tensor<2xf32>`.
    size: Option<u64>,
}

const EXTRA: u64 = 20;

fn numbers(values: &[u64]) -> Vec<u8> {
    let number = |&value: &u64| {
        let length = (1..=8).find(|length| value >> (7 * length) == 0).expect("a test number has at most 56 bits");
        ((value << 1 | 1) << (length - 1)).to_le_bytes().into_iter().take(length)
    };
    values.iter().flat_map(number).collect()
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&numbers(&[bytes.len() as u64]), bytes].concat()
}

fn section(id: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![id], blob(bytes)].concat()
}

impl Sample {
    /// A number that has a flag from version `since` on.
    fn flagged(&self, since: u64, number: u64, flag: u64) -> u64 {
        if self.version >= since { number << 1 | flag } else { number }
    }

    fn strings(&self) -> Vec<u8> {
        let strings = STRINGS.map(|string| format!("{}\0", self.op.filter(|_| string == "add_v1").unwrap_or(string)));
        let lengths: Vec<u64> = strings.iter().rev().map(|string| string.len() as u64).collect();
        [numbers(&[strings.len() as u64]), numbers(&lengths), strings.concat().into_bytes()].concat()
    }

    fn dialects(&self) -> Vec<u8> {
        let mut words = vec![2, self.flagged(1, 0, 0), self.flagged(1, 1, 0)];
        words.extend((self.version >= 4).then_some(5));
        words.extend([0, 1, self.flagged(5, 2, 1), 1, 4]);
        words.extend((3..7).map(|name| self.flagged(5, name, 1)));
        numbers(&words)
    }

    /// The sections of sizes and of contents.
    fn entries(&self) -> [Vec<u8>; 2] {
        let builtin: [&[u64]; 15] = [
            &[15],                 // 0: an unknown location
            &[2, 8],               // 1: "model.py"
            &[22, 1, 3, 12, 4, 9], // 2: model.py:12:4 to :9
            &[11, 1, 40, 1],       // 3: model.py:40:1
            &[10, 2, 3],           // 4: 2, called from 3
            &[14, 1, 4],           // 5: a name for 4
            &[2, 9],               // 6 to 11: the names of attributes
            &[2, 10],
            &[2, 11],
            &[2, 12],
            &[2, 13],
            &[2, 14],
            &[1, 1, 6, 15],                               // 12: the constant's attributes
            &[1, 5, 7, 16, 8, 17, 9, 16, 10, 18, 11, 19], // 13: the function's
            &[1, 1, 6, EXTRA],                            // 14: the module's
        ];
        let tensor = [numbers(&[15, 1]), blob([1f32, -2.].map(f32::to_le_bytes).as_flattened())].concat();
        // 15 to 19: the constant, an empty array, the function's type, its name and its visibility.
        let mut vhlo = vec![tensor, numbers(&[1, 0]), numbers(&[17, 2]), numbers(&[14, 7]), numbers(&[14, 15])];
        vhlo.extend(self.extra.iter().cloned());
        let types = [&[4][..], &[20, 1, self.size.unwrap_or(2) << 1, 0], &[8, 1, 1, 1, 1]].map(numbers);
        let mut sizes = vec![(builtin.len() + vhlo.len()) as u64, 3];
        let mut contents = Vec::new();
        for (dialect, group) in [(0, &builtin.map(numbers)[..]), (1, &vhlo), (1, &types)] {
            sizes.extend([dialect, group.len() as u64]);
            sizes.extend(group.iter().map(|entry| (entry.len() as u64) << 1 | 1));
            contents.extend(group.concat());
        }
        [numbers(&sizes), contents]
    }

    /// `own` says where the op's own attributes are: in which dictionary, or in which set of properties.
    fn op(&self, name: u64, parts: u8, location: u64, own: Option<[u64; 2]>, rest: &[u64]) -> Vec<u8> {
        let own =
            own.map(|[dictionary, properties]| if self.version >= 5 { (0x40, properties) } else { (1, dictionary) });
        let parts = parts | own.map_or(0, |(bit, _)| bit);
        [numbers(&[name]), vec![parts], numbers(&[location]), numbers(own.map(|own| own.1).as_slice()), numbers(rest)]
            .concat()
    }

    fn isolated(&self, region: &[u8]) -> Vec<u8> {
        if self.version >= 2 { section(4, region) } else { region.to_vec() }
    }

    fn ops(&self) -> Vec<u8> {
        let body = [
            numbers(&[1, 3, 3 << 1 | 1, 1, self.flagged(4, 1, 1), 0]),
            vec![0; usize::from(self.version >= 3)],
            self.op(2, 0x02, 0, Some([12, 0]), &[1, 1]),
            self.op(3, 0x06, 5, None, &[1, 1, 2, 0, 1]),
            self.op(4, 0x04, 0, None, &[1, 2]),
        ];
        let function =
            [numbers(&[1, 0, 1 << 1]), self.op(1, 0x10, 0, Some([13, 1]), &[3]), self.isolated(&body.concat())];
        let module =
            if self.extra.is_empty() { self.op(0, 0x10, 0, None, &[3]) } else { self.op(0, 0x11, 0, None, &[14, 3]) };
        [numbers(&[1 << 1]), module, self.isolated(&function.concat())].concat()
    }

    fn assemble(&self) -> Vec<u8> {
        let [sizes, contents] = self.entries();
        let mut file = [b"ML\xefR".to_vec(), numbers(&[self.version]), b"test\0".to_vec()].concat();
        for (id, bytes) in [(1, self.dialects()), (3, sizes), (2, contents), (4, self.ops()), (0, self.strings())] {
            file.extend(section(id, &bytes));
        }
        if self.version >= 5 {
            file.extend(section(
                8,
                &[numbers(&[2]), blob(&numbers(&[15])), blob(&numbers(&[16, 17, 16, 18, 19]))].concat(),
            ));
        }
        file
    }
}

pub fn assemble(version: u64) -> Vec<u8> {
    Sample { version, ..Sample::default() }.assemble()
}

/// Programs that would take endless time or memory, each with a part of its error.
pub fn oversized() -> Vec<(Vec<u8>, &'static str)> {
    let with_attributes = |extra| Sample { version: 6, extra, ..Sample::default() }.assemble();
    let doubling = (EXTRA + 1..EXTRA + 60).map(|next| numbers(&[1, 2, next, next])).chain([numbers(&[1, 0])]);
    vec![
        (with_attributes(vec![numbers(&[1, 1, EXTRA])]), "limit of 200 levels"),
        (with_attributes(doubling.collect()), "expand to far more than its size"),
        (with_attributes(vec![numbers(&[1, 1 << 40])]), "1099511627776 items cannot fit"),
        (with_attributes(vec![numbers(&[15, 1, 1 << 42])]), "expected 4398046511104 bytes"),
        (Sample { size: Some(1 << 40), ..Sample::default() }.assemble(), "needs 4398046511104 bytes, but has 8"),
    ]
}

fn every_version_reads_as_the_text() {
    for version in VERSIONS {
        assert_eq!(printed(assemble(version)).unwrap(), printed(TEXT).unwrap(), "version {version}");
    }
}

fn an_error_points_at_the_source_line() {
    let error = read(&Sample { op: Some("xor_v1"), ..Sample::default() }.assemble(), Some("a.bc")).unwrap_err();
    assert!(error.message().starts_with("model.py:12:4: stablehlo.xor: each operand must have"), "{error}");
}

fn every_truncation_is_refused() {
    for file in VERSIONS.map(assemble) {
        for length in 4..file.len() {
            let error = read(&file[..length], Some("a.bc")).unwrap_err();
            assert!(error.message().starts_with("a.bc: the bytecode is truncated or corrupt at byte"), "{error}");
        }
    }
}

fn what_is_too_new_is_unsupported() {
    for (sample, expected) in [
        (Sample { version: 7, ..Sample::default() }, "bytecode version 7"),
        (Sample { op: Some("add_v2"), ..Sample::default() }, "model.py:12:4: vhlo.add_v2"),
    ] {
        let error = read(&sample.assemble(), None).unwrap_err();
        assert!(error.code() == ErrorCode::Unimplemented && error.message().contains(expected), "{error:?}");
    }
}

fn a_serialised_export_is_unwrapped() {
    let module = assemble(6);
    // The root's place; a list of 14 offsets, all absent but the last; the root, pointing to that list and the module.
    let words = [36, 32 | 8 << 16, 0, 0, 0, 0, 0, 0, 4 << 16, 32, 4, module.len() as u32];
    assert_eq!(
        printed([words.map(u32::to_le_bytes).as_flattened(), &module].concat()).unwrap(),
        printed(TEXT).unwrap()
    );
}
