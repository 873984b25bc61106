//! Weights as buffers that, on a CPU, are the pages of their file.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;
use pjrt_core::{ALIGNMENT, Buffer, Client, ElementType, HostData, Shape};
use safetensors::{Dtype, SafeTensors};

use crate::Result;
use crate::files::{self, about};
use crate::model::Config;

/// The size of the number at the start of a safetensors file, which gives the length of its header.
const PREFIX: usize = size_of::<u64>();

/// Part of a mapped file, which stays mapped until the runtime has dropped every part.
struct Mapped(Arc<Mmap>, Range<usize>);

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

pub fn load(client: &dyn Client, path: &Path, config: &Config) -> Result<Vec<Box<dyn Buffer>>> {
    let aligned = aligned_copy(path)?;
    let file = Arc::new(map(&aligned)?);
    let (header_length, tensors) = SafeTensors::read_metadata(&file).map_err(about(&aligned))?;
    let load = |(name, dims): (String, Vec<usize>)| {
        let tensor = tensors.info(&name).or_else(|| tensors.info(&format!("transformer.{name}")));
        let shape = Shape::new(ElementType::F32, dims)?;
        let tensor = tensor.filter(|tensor| tensor.dtype == Dtype::F32 && tensor.shape == shape.dims());
        let (start, end) =
            tensor.ok_or_else(|| format!("{} has no {name} of type {shape}", path.display()))?.data_offsets;
        let bytes = Mapped(file.clone(), PREFIX + header_length + start..PREFIX + header_length + end);
        Ok(client.buffer_from_host(HostData::zero_copy::<u8>(bytes), &shape, &client.default_memory(), None)?)
    };
    config.weights().into_iter().map(load).collect()
}

fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path).map_err(about(path))?;
    // SAFETY: this program only ever replaces such a file by renaming, and relies on others not to change it in place.
    Ok(unsafe { Mmap::map(&file) }.map_err(about(path))?)
}

/// Only aligned memory can be used without a copy. The size of each of GPT-2's tensors is a multiple of the alignment,
/// so padding the header with spaces aligns them all.
fn aligned_copy(path: &Path) -> Result<PathBuf> {
    let original = map(path)?;
    let (header_length, _) = SafeTensors::read_metadata(&original).map_err(about(path))?;
    let (header, data) = original[PREFIX..].split_at(header_length);
    let padded_length = (PREFIX + header_length).next_multiple_of(ALIGNMENT) - PREFIX;
    if padded_length == header_length {
        return Ok(path.to_owned());
    }
    let identity = (path.canonicalize()?, original.len(), path.metadata()?.modified()?);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(identity);
    let copy = files::cache()?.join(format!("aligned-{hash:016x}.safetensors"));
    files::create_once(&copy, |partial| {
        eprintln!("writing an aligned copy of the weights to {}", copy.display());
        let parts = [&(padded_length as u64).to_le_bytes(), header, &vec![b' '; padded_length - header_length], data];
        let mut file = File::create(partial).map_err(about(partial))?;
        Ok(parts.iter().try_for_each(|part| file.write_all(part)).map_err(about(partial))?)
    })?;
    Ok(copy)
}
