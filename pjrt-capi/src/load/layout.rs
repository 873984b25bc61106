//! The layouts of a plugin's buffers and parameters, which need not be row-major.

use pjrt_core::{Error, Layout, Result, Shape};

use super::{copied, optional, take_bytes, text};
use crate::convert::{self, natural};
use crate::sys::{self, Span};
use crate::{Plugin, proto};

/// The dimensions from minor to major, without those of one element, whose place moves nothing.
pub fn order(layout: &Layout, shape: &Shape) -> Vec<usize> {
    layout.minor_to_major().iter().copied().filter(|&dim| shape.dims().get(dim).is_some_and(|&size| size > 1)).collect()
}

/// Whether two layouts could put the elements in different orders.
pub fn order_matters(shape: &Shape) -> bool {
    shape.element_count() > 0 && shape.dims().iter().filter(|&&size| size > 1).count() > 1
}

/// A plugin that has no way to tell has only the default layout.
pub fn of_buffer(plugin: Plugin, buffer: *mut sys::Buffer, shape: &Shape) -> Result<Layout> {
    if shape.rank() == 0 {
        return Ok(Layout::row_major(0));
    }
    let layout = if let Some(given) = optional(call!(plugin, Layouts_PJRT_Buffer_MemoryLayout { buffer }))? {
        let layout = read(plugin, given.layout);
        let _ = call!(plugin, Layouts_MemoryLayout_Destroy { layout: given.layout });
        layout?
    } else if let Some(given) = optional(call!(plugin, Buffer_GetMemoryLayout { buffer }))? {
        // SAFETY: its arrays live as long as the buffer.
        unsafe { convert::layout(&given.layout, shape) }?
    } else {
        Layout::row_major(shape.rank())
    };
    if layout.minor_to_major().len() != shape.rank() {
        return Err(Error::internal(format!("the plugin says that {shape} has {layout:?}")));
    }
    Ok(layout)
}

/// None, if the plugin does not tell. One whose Layouts extension is older tells only through its compiled module.
pub fn of_parameters(plugin: Plugin, executable: *mut sys::Executable) -> Result<Vec<Layout>> {
    if let Some(given) = optional(call!(plugin, Layouts_PJRT_Executable_GetParameterLayouts { executable }))? {
        let handles = copied(Span { start: given.layouts, len: given.num_parameters })?;
        return handles.into_iter().map(|handle| read(plugin, handle)).collect();
    }
    let mut program = sys::Program::default();
    let sized = optional(call!(plugin, Executable_OptimizedProgram { executable, program: &raw mut program }))?;
    if sized.is_none() || text(program.format)? != "hlo_with_config" {
        return Ok(Vec::new());
    }
    let mut module = vec![0; program.code.len];
    program.code.start = module.as_mut_ptr();
    call!(plugin, Executable_OptimizedProgram { executable, program: &raw mut program })?;
    let layout = |order: Vec<i64>| {
        Layout::new(order.into_iter().map(|dim| natural(dim, "minor_to_major")).collect::<Result<Vec<_>>>()?)
    };
    proto::parameter_orders(&module)?.into_iter().map(layout).collect()
}

fn read(plugin: Plugin, layout: *mut sys::Layouts_MemoryLayout) -> Result<Layout> {
    let given = call!(plugin, Layouts_MemoryLayout_Serialize { layout })?;
    let bytes = take_bytes(given.serialized_bytes, given.serialized_layout, given.serialized_layout_deleter)?;
    let text = String::from_utf8_lossy(&bytes);
    parse(&text).ok_or_else(|| Error::unimplemented(format!("the plugin's layout `{text}` is not supported")))
}

/// Reads the order and the tiles from XLA's text, such as `{1,0:T(8,128)(2,1)E(4)}`.
fn parse(text: &str) -> Option<Layout> {
    let list = |text: &str| text.split_terminator(',').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>();
    let inside = text.strip_prefix('{')?.strip_suffix('}')?;
    let (order, details) = inside.split_once(':').unwrap_or((inside, ""));
    let mut rest = details.split_once('T').map_or("", |(_, tiles)| tiles);
    let mut tiles = Vec::new();
    while let Some(opened) = rest.strip_prefix('(') {
        let (tile, after) = opened.split_once(')')?;
        tiles.push(list(tile)?);
        rest = after;
    }
    Some(Layout::new(list(order)?).ok()?.with_tiles(tiles))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xlas_text_is_read() {
        assert_eq!(parse("{}"), Some(Layout::row_major(0)));
        assert_eq!(parse("{0,1:E(4)S(5)}"), Some(Layout::column_major(2)));
        let tiled = Layout::row_major(2).with_tiles(vec![vec![8, 128], vec![2, 1]]);
        assert_eq!(parse("{1,0:T(8,128)(2,1)E(4)}"), Some(tiled));
        assert_eq!(["{0,0}", "1,0", "{1,0:T(*,2)}"].map(parse), [None, None, None]);
    }
}
