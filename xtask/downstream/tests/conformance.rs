//! The whole suite, from one macro call.

use pjrt_conformance::{Subject, conformance_tests};

conformance_tests!(Subject::backend("cpu", |options| pjrt_cpu::backend(&options.clone().with("cpu_devices", 2))));
