//! The generator itself.

use std::collections::HashSet;

use pjrt_compiler::Rewrite;
use pjrt_core::{ClientOptions, CompileOptions, ElementType};
use pjrt_differential::Trial;
use pjrt_stablehlo::ir::{Literal, Region};

use crate::{LARGE_PROGRAMS, Outcome};

pub fn a_seed_gives_one_program() -> Outcome {
    let [first, again, other] = [7, 7, 8].map(Trial::generate);
    assert_eq!((first.module().to_string(), first.arguments()), (again.module().to_string(), again.arguments()));
    assert_ne!(first.arguments(), other.arguments());
    Ok(())
}

fn collect_names(region: &Region, names: &mut HashSet<String>) {
    for op in &region.ops {
        names.insert(op.kind.name().to_owned());
        op.regions.iter().for_each(|inner| collect_names(inner, names));
    }
}

pub fn covers_the_language() -> Outcome {
    let (mut ops, mut elements, mut empty, mut donating) = (HashSet::new(), HashSet::new(), 0, 0);
    for seed in 0..3000 {
        let trial = Trial::generate(seed);
        let main = trial.module().entry().unwrap();
        collect_names(&main.body, &mut ops);
        elements.extend(trial.arguments().iter().map(|argument| argument.shape().element()));
        empty += usize::from(trial.arguments().iter().any(|argument| argument.shape().element_count() == 0));
        donating += usize::from(main.parameter_attributes.iter().any(|each| each.get("tf.aliasing_output").is_some()));
    }
    assert!(ops.len() >= 94, "only {} ops: {ops:?}", ops.len());
    assert_eq!(elements.len(), ElementType::ALL.len() - 1, "every type but the token");
    assert!(empty > 50 && donating > 500, "{empty} have an empty argument and {donating} donate");
    Ok(())
}

/// A rewrite is reached if the CPU's plan of some program differs without it. One that needs no large array
/// may be left to the ordinary programs.
pub fn reaches_every_rewrite() -> Outcome {
    let steps = |trial: &Trial, disabled: &str| {
        let options = ClientOptions::new().with("disable_rewrites", disabled).with("cpu_isa", "portable");
        let options = options.with("tile_bytes", 4096);
        let plan =
            pjrt_compiler::compile(trial.module(), &CompileOptions::default(), &pjrt_cpu::compiler_config(&options)?);
        plan.map(|plan| format!("{:?}", plan.steps))
    };
    let mut unreached = Rewrite::ALL.to_vec();
    let mut largest = 0;
    for trial in (0..LARGE_PROGRAMS).map(Trial::generate_large).chain((0..2000).map(Trial::generate)) {
        if unreached.is_empty() {
            break;
        }
        largest = trial.arguments().iter().map(|argument| argument.shape().element_count()).fold(largest, usize::max);
        let usual = steps(&trial, "")?;
        for rewrite in std::mem::take(&mut unreached) {
            if steps(&trial, rewrite.name())? == usual {
                unreached.push(rewrite);
            }
        }
    }
    assert!(unreached.is_empty(), "no program reaches {unreached:?}");
    assert!(largest > 131_072);
    Ok(())
}

/// Flips a high bit of one element of one result.
pub fn notices_a_wrong_result() -> Outcome {
    let mut noticed = 0;
    for seed in 0..300 {
        let trial = Trial::generate(seed);
        let mut results = trial.expected()?;
        trial.judge(&results)?;
        let Some(result) = results.iter_mut().find(|result| result.shape().element_count() > 0) else { continue };
        let (mut bytes, bits) = (result.stored_bytes().to_vec(), result.shape().element().bits());
        *bytes.last_mut().unwrap() ^= 1 << ((bits - 2) % 8);
        *result = Literal::new(result.shape().clone(), bytes)?;
        assert!(trial.judge(&results).is_err(), "seed {seed}");
        noticed += 1;
    }
    assert!(noticed > 250);
    Ok(())
}
