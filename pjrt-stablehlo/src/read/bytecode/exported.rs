//! What `jax.export.Exported.serialize` writes: a FlatBuffer with the bytecode in one field.

/// The position of `mlir_module_serialized` among the fields of the root table.
const MODULE_FIELD: usize = 13;

/// The contents of that field, if the file is laid out like such a buffer.
pub(super) fn module(file: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let follow = |at: usize| at.checked_add(word(at)? as usize);
    let table = follow(0)?;
    // A table starts with the distance back to the list of its fields' offsets, which has a header of four bytes.
    let offsets = table.checked_add_signed(-(word(table)? as i32 as isize))?;
    let offset = u16::from_le_bytes(*file.get(offsets + 4 + 2 * MODULE_FIELD..)?.first_chunk()?);
    let vector = follow(table + usize::from(offset))?;
    file.get(vector + 4..)?.get(..word(vector)? as usize)
}

/// Whether the file starts like such a buffer, for a file in which no bytecode was found.
pub(crate) fn is_truncated_export(file: &[u8]) -> bool {
    /// The root table comes first, after only padding and the list of its fields' offsets.
    const FURTHEST_ROOT: u32 = 255;
    let word = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?));
    let Some(table @ 8..=FURTHEST_ROOT) = word(0) else { return false };
    word(table as usize).is_none_or(|distance_back| (4..table).contains(&distance_back))
}
