//! XLA's Layouts extension, through which JAX checks that a layout which it asked for was honoured.

use pjrt_core::{Layout, Result, Shape};

use super::entry::{CallerHandle, Serve, boxed, getters, give_bytes, lent, opaque, read_shape};
use super::executable::kept;
use crate::convert::Addresses;
use crate::sys;

// A layout is its text, as XLA writes it: `{1,0}`, or `{1,0:T(8,128)E(4)}` with a tile and 4-bit elements.
opaque!(Layouts_MemoryLayout = String);

fn text(layout: &Layout, shape: &Shape) -> String {
    let list = |sizes: &[usize]| sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let mut details: String = layout.tiles().iter().map(|tile| format!("({})", list(tile))).collect();
    if !details.is_empty() {
        details.insert(0, 'T');
    }
    if shape.element().is_sub_byte() {
        details += &format!("E({})", shape.element().bits());
    }
    format!("{{{}{}{details}}}", list(layout.minor_to_major()), if details.is_empty() { "" } else { ":" })
}

fn default_text(shape: &Shape) -> String {
    text(&Layout::row_major(shape.rank()), shape)
}

/// The layouts of an executable's parameters or results, which are always the default.
pub struct LayoutList {
    handles: Addresses<Vec<*mut sys::Layouts_MemoryLayout>>,
    _texts: Vec<String>,
}

impl LayoutList {
    fn new(shapes: &[Shape]) -> Self {
        let texts: Vec<_> = shapes.iter().map(default_text).collect();
        Self { handles: Addresses(texts.iter().map(lent).collect()), _texts: texts }
    }

    fn parts(&self) -> (*const *mut sys::Layouts_MemoryLayout, usize) {
        (self.handles.as_ptr(), self.handles.len())
    }
}

getters! {
    Layouts_MemoryLayout_Serialize { serialized_bytes, serialized_layout, serialized_layout_deleter } =
        |layout| give_bytes(layout.clone().into_bytes());
    Layouts_PJRT_Buffer_MemoryLayout { layout } = |buffer| boxed(text(&buffer.buffer.layout(), buffer.buffer.shape()));
    Layouts_PJRT_Executable_GetOutputLayouts { layouts, num_outputs } = |executable as handle| {
        handle.result_layouts.get_or_init(|| LayoutList::new(handle.executable.result_shapes())).parts()
    };
    Layouts_PJRT_Executable_GetParameterLayouts { layouts, num_parameters } = |executable as handle| {
        kept(&handle.parameter_layouts, || handle.executable.parameter_shapes().map(LayoutList::new))?.parts()
    };
}

impl Serve for sys::Layouts_MemoryLayout_Destroy {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle, which it gives up.
        unsafe { self.layout.destroy() }
    }
}

impl Serve for sys::Layouts_PJRT_Client_GetDefaultLayout {
    unsafe fn serve(&mut self) -> Result<()> {
        // SAFETY: the caller's handle.
        unsafe { self.client.handle() }?;
        // SAFETY: the caller's dimensions.
        self.layout = boxed(default_text(&unsafe { read_shape(self.r#type, self.dims) }?));
        Ok(())
    }
}
