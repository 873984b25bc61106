//! The guides, which are also the pages under `docs/` in the repository. Their links to each other work only there.

#![allow(rustdoc::broken_intra_doc_links, rustdoc::invalid_html_tags, rustdoc::invalid_rust_codeblocks)]
#![allow(rustdoc::bare_urls)]

#[doc = include_str!("../guide/exports.md")]
pub mod exports {}

#[doc = include_str!("../guide/rust-api.md")]
pub mod rust_api {}

#[doc = include_str!("../guide/builder.md")]
pub mod builder {}

#[doc = include_str!("../guide/programs.md")]
pub mod programs {}

#[doc = include_str!("../guide/host.md")]
pub mod host {}

#[doc = include_str!("../guide/devices.md")]
pub mod devices {}

#[doc = include_str!("../guide/cpu.md")]
pub mod cpu {}

#[doc = include_str!("../guide/cuda.md")]
pub mod cuda {}

#[doc = include_str!("../guide/c-api.md")]
pub mod c_api {}

#[doc = include_str!("../guide/contract.md")]
pub mod contract {}

#[doc = include_str!("../guide/writing-a-backend.md")]
pub mod writing_a_backend {}
