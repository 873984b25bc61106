//! The generator itself.

use std::collections::HashSet;

use pjrt_core::ElementType;
use pjrt_differential::Trial;
use pjrt_stablehlo::ir::{Literal, Region};

use crate::Outcome;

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
