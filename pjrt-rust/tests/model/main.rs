//! Exports with their weights, on the CPU. `tests/data/make.py` writes the files, and `tests/python` tries many more.

mod bad_files;
mod binding;
mod calls;
mod fuzz;
mod tasks;

use std::path::PathBuf;
use std::sync::Arc;

use pjrt_rust::{Buffer, Client, ClientOptions, Error, ErrorCode, Export, Model, Results, Weights};

fn data(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// Writes a file in a folder of the running test's own.
fn scratch(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let test = std::thread::current().name().unwrap().replace("::", "-");
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("model").join(test).join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, contents).unwrap();
    path
}

fn client() -> Arc<dyn Client> {
    pjrt_rust::cpu::client(&ClientOptions::new()).unwrap()
}

fn export(name: &str) -> Export {
    Export::open(data(name)).unwrap()
}

fn mlp_weights() -> Weights {
    Weights::open(data("mlp.safetensors")).unwrap()
}

fn mlp(client: &Arc<dyn Client>) -> Model {
    Model::new(client, export("mlp.jax"), mlp_weights()).unwrap()
}

fn mlp_input(client: &Arc<dyn Client>, batch: usize) -> Box<dyn Buffer> {
    client.upload(&(0..4 * batch).map(|i| i as f32 / 100.).collect::<Vec<_>>(), [batch, 4]).unwrap()
}

/// Each row of the results depends on its own input alone, so JAX's results for 37 rows cover any smaller batch.
#[track_caller]
fn assert_matches_jax(results: &Results, batch: usize) {
    let text = std::fs::read_to_string(data("mlp_logits.txt")).unwrap();
    let expected: Vec<f32> = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    let found = results.get("logits").unwrap().to_vec::<f32>().wait().unwrap();
    assert_eq!(found.len(), 2 * batch);
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
    }
}

#[track_caller]
fn assert_invalid(error: Error, expected: &str) {
    assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(expected), "{error:?}");
}

/// A `.safetensors` file of `f32` arrays, whose data starts `misalignment` bytes past a multiple of 64.
fn safetensors_file(arrays: &[(&str, &[usize], &[f32])], misalignment: usize) -> Vec<u8> {
    let mut header = serde_json::Map::new();
    let mut bytes = Vec::new();
    for (name, dims, values) in arrays {
        let start = bytes.len();
        bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        let entry = serde_json::json!({"dtype": "F32", "shape": dims, "data_offsets": [start, bytes.len()]});
        header.insert((*name).to_owned(), entry);
    }
    let header = serde_json::to_string(&header).unwrap();
    let length = (8 + header.len()).next_multiple_of(64) + misalignment - 8;
    [&(length as u64).to_le_bytes(), format!("{header:length$}").as_bytes(), &bytes].concat()
}
