//! PJRT's client, buffer and executable traits, with the lifetime rules that every backend shares.

mod element;
mod error;
mod shape;

pub use element::{Element, ElementKind, ElementType};
pub use error::{Error, ErrorCode, Result};
pub use shape::Shape;
