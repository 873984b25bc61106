//! Damaged files give an error or a model, and never a panic, a hang or an internal error.
//!
//! `PJRT_FUZZ_SEED` chooses other damage.

use pjrt_rust::stablehlo::{Argument, Template};
use pjrt_rust::{ErrorCode, Export, Model, Result, Shape, Weights};

use crate::{client, data, export, scratch};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Calls `check` on `count` damaged copies of a file, and gives how many of them it accepted.
fn damage(name: &str, count: usize, mut check: impl FnMut(&[u8]) -> Result<()>) -> usize {
    let first_seed = count * std::env::var("PJRT_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap());
    let original = std::fs::read(data(name)).unwrap();
    let mut accepted = 0;
    for seed in first_seed..first_seed + count {
        let mut random = Random(seed as u64);
        random.below(1);
        let mut file = original.clone();
        for _ in 0..=random.below(2) {
            let at = random.below(file.len().max(4) - 3);
            match random.below(8) {
                _ if file.len() < 8 => {}
                0 => file.truncate(at),
                1 => file[at..at + 4].copy_from_slice(&[u32::MAX, 1 << 31, 0, 4][random.below(4)].to_le_bytes()),
                2 => {
                    let from = random.below(file.len() - 3);
                    file.copy_within(from..from + 4, at);
                }
                3 | 4 => file[at] = random.below(256) as u8,
                _ => file[at] ^= 1 << random.below(8),
            }
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&file)));
        match outcome.unwrap_or_else(|_| panic!("{name} with the seed {seed} panicked")) {
            Ok(()) => accepted += 1,
            Err(error) => assert_ne!(error.code(), ErrorCode::Internal, "{name} with the seed {seed}: {error}"),
        }
    }
    assert!(accepted < count, "no damage to {name} was noticed");
    accepted
}

#[test]
fn damaged_exports() {
    for name in ["mlp.jax", "mlp_fixed.jax", "adapter.jax"] {
        let accepted = damage(name, 400, |file| {
            Export::from_bytes(file, "damaged")?.signature().to_string();
            let template = Template::read(file, None)?;
            let mut arguments = Vec::new();
            for port in template.signature()?.parameters {
                let dims: Vec<usize> =
                    port.pattern.dims().unwrap_or_default().iter().map(|size| size.unwrap_or(3)).collect();
                arguments.push(Argument::Shape(Shape::new(port.pattern.element(), dims)?));
            }
            template.specialise(&arguments).map(drop)
        });
        assert!(accepted > 0, "no copy of {name} got as far as being specialised");
    }
}

#[test]
fn damaged_weights() {
    let client = client();
    for name in ["mlp.safetensors", "mlp.npz"] {
        damage(name, 200, |file| {
            Model::new(&client, export("mlp_fixed.jax"), Weights::open(scratch(name, file))?).map(drop)
        });
    }
}
