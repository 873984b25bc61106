//! A complete backend, and the one call that holds it to the contract.
//!
//! ```sh
//! cargo test -p pjrt-conformance --example interpreter
//! ```

mod backend;

use pjrt_conformance::{Subject, conformance_tests};

conformance_tests!(Subject::backend("interpreter", backend::backend).lacks("S", "it has no host transfers"));
