//! Each file that cannot be used gets a message that names the cause.

use pjrt_rust::{ElementType, Export, Model, Shape, Weights};

use crate::{
    assert_invalid, assert_matches_jax, client, data, export, mlp_input, mlp_weights, safetensors_file, scratch,
};

fn read(name: &str) -> Vec<u8> {
    std::fs::read(data(name)).unwrap()
}

#[test]
fn other_files_are_not_exports() {
    let executable = client().compile_mlir("func.func @main() { return }").unwrap().serialize().unwrap();
    let whole = read("mlp.jax");
    for (file, expected) in [
        (&executable[..], "f: this is a serialised executable, not a program"),
        (&read("mlp.safetensors"), "f: this is a .safetensors file"),
        (&read("mlp.npz"), "f: this is a zip archive"),
        (&whole[..40], "truncated or corrupt"),
        (&whole[..whole.len() / 2], "truncated or corrupt"),
        (&whole[..whole.len() - 8], "truncated or corrupt"),
        (b"", "the program has no function"),
    ] {
        assert_invalid(Export::from_bytes(file, "f").unwrap_err(), expected);
    }
    assert_invalid(Export::open("absent.jax").unwrap_err(), "cannot read absent.jax");
}

/// JAX once listed each array's type, now also lists the distinct types, and means to drop the first list.
#[test]
fn either_list_of_types_is_enough() {
    let client = client();
    for absent_fields in [&[19, 22, 23][..], &[3, 5]] {
        let mut file = read("mlp.jax");
        let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
        let field_offsets = word(0) - word(word(0)) + 4;
        for field in absent_fields {
            file[field_offsets + 2 * field..][..2].fill(0);
        }
        let model = Model::new(&client, Export::from_bytes(&file, "f").unwrap(), mlp_weights()).unwrap();
        assert_matches_jax(&model.run(&[&mlp_input(&client, 2)]).unwrap(), 2);
    }
}

#[test]
fn other_files_are_not_weights() {
    let whole = read("mlp.safetensors");
    let archive = read("mlp.npz");
    let with_header = |header: &str| [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat();
    let vast = r#"{"w":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}"#;
    for (file, expected) in [
        (&b""[..], "the file is empty"),
        (&whole[..5], "truncated"),
        (&whole[..100], "truncated or corrupt: its header claims"),
        (&whole[..whole.len() - 1], "truncated or corrupt: its header describes"),
        (&[&[0xff; 8], &whole[8..]].concat(), "its header claims 18446744073709551615 bytes"),
        (&with_header(vast), "its header describes 4000000000"),
        (&with_header(r#"{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}}"#), "not a valid .safetensors file"),
        (&archive[..archive.len() - 30], "the .npz file is truncated or corrupt"),
        (&read("mlp.jax"), "this is not a .safetensors file, the JSON index of several, or a .npz file"),
        (b"\x93NUMPY\x01\0\x10\0", "a .npy file"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (br#"{"hidden_size": 384}"#, "it has no `weight_map`"),
    ] {
        assert_invalid(Weights::open(scratch("weights", file)).unwrap_err(), expected);
    }
    assert_invalid(Weights::open(data("")).unwrap_err(), "this is a folder");
}

#[test]
fn a_changed_byte_in_an_archive_is_found() {
    let mut archive = read("mlp.npz");
    let second_member = 4 + archive[4..].windows(4).position(|bytes| bytes == b"PK\x03\x04").unwrap();
    archive[second_member - 10] ^= 1;
    let weights = Weights::open(scratch("weights.npz", archive)).unwrap();
    assert_invalid(Model::new(&client(), export("mlp.jax"), weights).unwrap_err(), "weights.npz: the weight `head`");
}

#[test]
fn an_index_must_agree_with_its_shards() {
    scratch("one", safetensors_file(&[("a", &[1], &[1.]), ("b", &[1], &[2.])], 0));
    scratch("two", safetensors_file(&[("c", &[1], &[3.])], 0));
    let open =
        |places: &str| Weights::open(scratch("index.json", format!("\u{feff}\r\n{{\"weight_map\": {{{places}}}}}")));
    let weights = open(r#""a": "one", "b": "one", "c": "two""#).unwrap();
    let client = client();
    let c = weights.upload("c", &Shape::new(ElementType::F32, [1]).unwrap(), &*client, &client.default_memory());
    assert_eq!(c.unwrap().to_vec::<f32>().wait().unwrap(), [3.]);
    for (places, expected) in [
        (r#""a": "one", "b": "two", "c": "two""#, "the shard one holds `b`, but the index does not put it there"),
        (r#""c": "two", "d": "two""#, "the index puts `d` in two, which does not hold it"),
        (r#""a": "three""#, "the shard three: cannot read it"),
        (r#""a": "../one""#, "outside the folder of the index"),
    ] {
        assert_invalid(open(places).unwrap_err(), expected);
    }
}
