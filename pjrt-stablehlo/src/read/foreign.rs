//! Files that are given as programs by mistake.

/// What the file is and what to do about it, if it starts like one of these.
pub(super) fn recognise(file: &[u8]) -> Option<&'static str> {
    if super::bytecode::find(file).is_some() {
        return None;
    }
    Some(match file {
        [b'P', b'J', b'R', b'T', b'R', b'U', b'S', b'T', ..] => {
            "this is a serialised executable, not a program: load it with `Client::deserialize_executable`"
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "this is a .npy array, not a program",
        [b'P', b'K', 3, 4, ..] => "this is a zip archive, such as a .npz file or a PyTorch checkpoint, not a program",
        // The length of the header, and then its JSON.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "this is a .safetensors file, not a program",
        [0x1f, 0x8b, ..] => "this is a gzip file, not a program: decompress it first",
        [0x80, 2..=5, ..] => {
            "this is a Python pickle, not a program: write the bytes of `Exported.serialize()` instead"
        }
        _ if file.starts_with(b"HloModule") => "this is XLA's HLO, not StableHLO",
        _ if file.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not a program: run `git lfs pull`"
        }
        _ if super::bytecode::is_truncated_export(file) => {
            "this looks like a JAX export, but it is truncated or corrupt"
        }
        _ => return None,
    })
}
