//! Executables that earlier releases wrote must load for ever. `executables/` has one per format version.

use std::path::PathBuf;

use pjrt_core::{Alias, CompileOptions, DeviceAssignment, Program};

const PROGRAM: &str = "module @axpy {
  func.func @main(%a: tensor<f32>, %x: tensor<3xf32>, %y: tensor<3xf32> {tf.aliasing_output = 0 : i32}) -> tensor<3xf32> {
    %scale = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> tensor<3xf32>
    %scaled = stablehlo.multiply %scale, %x : tensor<3xf32>
    %sum = stablehlo.add %scaled, %y : tensor<3xf32>
    return %sum : tensor<3xf32>
  }
}";

#[test]
fn the_executable_of_every_format_version_loads_and_runs() {
    let client = crate::client();
    let current = client.compile(Program::mlir(PROGRAM), &CompileOptions::portable()).unwrap().serialize().unwrap();
    let newest = u32::from_le_bytes(current[8..12].try_into().unwrap());
    for version in 1..=newest {
        let name = format!("format_{version}.pjrt");
        let path: PathBuf = [env!("CARGO_MANIFEST_DIR"), "tests/api/executables", &name].iter().collect();
        let Ok(bytes) = std::fs::read(&path) else {
            let candidate = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("format_{newest}.pjrt"));
            std::fs::write(&candidate, &current).unwrap();
            panic!("{} is missing; a new format adds the file now at {}", path.display(), candidate.display());
        };
        let axpy = client.deserialize_executable(&bytes, None).unwrap();
        assert_eq!((axpy.name(), axpy.aliases().unwrap()), ("axpy", &[Alias::new(2, 0)][..]));
        assert!(axpy.device_assignment().is_none(), "it was compiled as portable");

        let a = client.upload(&[2f32], []).unwrap();
        let [x, y] = [[1f32, 2., 3.], [10., 20., 30.]].map(|values| client.upload(&values, [3]).unwrap());
        assert_eq!(axpy.run(&[&a, &x, &y]).unwrap()[0].to_vec::<f32>().wait().unwrap(), [12., 24., 36.]);
        assert!(y.is_deleted());
    }
}

/// Release 0.1.0 wrote this from `-sqrt(x)` of a 2x2xf64, and ignored four of its attributes: an unknown one, a column-major
/// `mhlo.layout_mode`, a `result_accuracy` of 1e-30 and a `mhlo.input_output_alias`.
#[test]
fn an_executable_loads_as_it_was_whatever_its_release_ignored() {
    let client = crate::client();
    let loaded = client.deserialize_executable(include_bytes!("executables/ignored_attributes.pjrt"), None).unwrap();
    let reloaded = client.deserialize_executable(&loaded.serialize().unwrap(), None).unwrap();
    let x = client.upload(&[1f64, 4., 9., 16.], [2, 2]).unwrap();
    for executable in [loaded, reloaded] {
        assert_eq!(executable.run(&[&x]).unwrap()[0].to_vec::<f64>().wait().unwrap(), [-1., -2., -3., -4.]);
    }
}

/// An option whose stored name changed would be dropped in silence.
#[test]
fn options_are_stored_under_the_names_of_the_first_format() {
    let mut options = CompileOptions::assigned(DeviceAssignment::new(1, 1, [0]).unwrap());
    (options.replicas, options.partitions) = (Some(1), Some(1));
    options.settings.insert("key".to_owned(), "value".to_owned());
    let bytes = crate::client().compile(Program::mlir(PROGRAM), &options).unwrap().serialize().unwrap();
    let stored = concat!(
        r#""replicas":1,"partitions":1,"device_assignment":{"replicas":1,"partitions":1,"devices":[0]},"#,
        r#""portable":false,"settings":{"key":"value"}"#
    );
    assert!(String::from_utf8_lossy(&bytes).contains(stored));
}
