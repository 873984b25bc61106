//! What a program's receive accepts from the host.

use crate::{ElementType, Error, HostArray, Result, Shape};

#[derive(Clone)]
pub(super) struct Expected {
    pub shape: Shape,
    /// Whether only the size is known, so that `shape` is a row of bytes.
    is_untyped: bool,
}

impl Expected {
    pub fn array(shape: &Shape) -> Self {
        Self { shape: shape.clone(), is_untyped: false }
    }

    pub fn bytes(count: usize) -> Result<Self> {
        Ok(Self { shape: Shape::new(ElementType::U8, [count])?, is_untyped: true })
    }

    /// Rejects another array than the expected one.
    pub fn accept(&self, array: HostArray) -> Result<HostArray> {
        if *array.shape() == self.shape {
            return Ok(array);
        }
        if self.is_untyped && array.shape().host_bytes() == self.shape.host_bytes() {
            return HostArray::from_bytes(self.shape.clone(), array);
        }
        Err(Error::invalid_argument(format!("the program expects {}, but got {}", self.shape, array.shape())))
    }
}
