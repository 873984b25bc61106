//! What the entry function and its attributes say of a launch.

use pjrt_core::{CompileOptions, Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, Attributes, Function, Grid, Module, Rules, ValueId};
use rustc_hash::FxHashMap;

use crate::layouts;

/// See [`Plan`](crate::plan::Plan) for the fields.
pub struct Signature {
    pub name: String,
    pub parameters: Vec<Shape>,
    pub results: Vec<Shape>,
    pub result_memory_kinds: Vec<Option<String>>,
    pub aliases: Vec<(usize, usize)>,
    pub replicas: usize,
    pub partitions: usize,
}

/// An array of the signature, with the attributes of the parameter or result that it is part of.
type Leaf<'m> = (&'m Shape, Option<&'m Attributes>);

impl Signature {
    /// For a program on one device, with no aliases.
    pub fn plain(name: &str, parameters: Vec<Shape>, results: Vec<Shape>) -> Self {
        let result_memory_kinds = vec![None; results.len()];
        Self {
            name: name.to_owned(),
            parameters,
            results,
            result_memory_kinds,
            aliases: Vec::new(),
            replicas: 1,
            partitions: 1,
        }
    }

    pub fn of(module: &Module, entry: &Function) -> Result<Self> {
        if module.rules == Rules::Current {
            layouts::check(module, entry).map_err(|error| error.context(&entry.location))?;
        }
        let parameters = leaves(entry, &entry.body.parameters, &entry.parameter_attributes);
        let results = leaves(entry, &entry.body.results, &entry.result_attributes);
        let shapes = |leaves: &[Leaf]| leaves.iter().map(|leaf| leaf.0.clone()).collect();
        Ok(Self {
            name: module.name.clone().unwrap_or_else(|| entry.name.clone()),
            parameters: shapes(&parameters),
            results: shapes(&results),
            result_memory_kinds: results.iter().map(memory_kind).collect(),
            aliases: aliases(&parameters, &results).map_err(|error| error.context(&entry.location))?,
            replicas: count(module, "mhlo.num_replicas")?,
            partitions: count(module, "mhlo.num_partitions")?,
        })
    }
}

/// The devices of a launch.
pub fn grid(module: &Module, options: &CompileOptions) -> Result<Grid> {
    Ok(Grid {
        replicas: options.replica_count(count(module, "mhlo.num_replicas")?)?,
        partitions: options.partition_count(count(module, "mhlo.num_partitions")?)?,
    })
}

fn leaves<'m>(entry: &'m Function, values: &[ValueId], attributes: &'m [Attributes]) -> Vec<Leaf<'m>> {
    let of_value = |(i, &value)| entry.type_of(value).leaves().into_iter().map(move |shape| (shape, attributes.get(i)));
    values.iter().enumerate().flat_map(of_value).collect()
}

fn attribute<'m>(leaf: &Leaf<'m>, name: &str) -> Option<&'m Attribute> {
    leaf.1?.get(name)
}

fn memory_kind(leaf: &Leaf) -> Option<String> {
    match attribute(leaf, "mhlo.memory_kind") {
        Some(Attribute::String(kind)) if !kind.is_empty() => Some(String::from_utf8_lossy(kind).into_owned()),
        _ => None,
    }
}

fn count(module: &Module, name: &str) -> Result<usize> {
    match module.attributes.get(name) {
        None => Ok(1),
        Some(&Attribute::Integer(count)) if count > 0 => Ok(count as usize),
        Some(other) => Err(Error::invalid_argument(format!("`{name}` must be a positive integer, but is {other:?}"))),
    }
}

/// The pairs that the program names, then each other donor with the first free result of its size and memory.
fn aliases(parameters: &[Leaf], results: &[Leaf]) -> Result<Vec<(usize, usize)>> {
    let (mut aliases, mut taken, mut donors) = (Vec::new(), vec![false; results.len()], Vec::new());
    for (parameter, leaf) in parameters.iter().enumerate() {
        let Some(&Attribute::Integer(named)) = attribute(leaf, "tf.aliasing_output") else {
            if matches!(attribute(leaf, "jax.buffer_donor"), Some(Attribute::Bool(true) | Attribute::Unit)) {
                donors.push(parameter);
            }
            continue;
        };
        let refuse =
            |why: String| Error::invalid_argument(format!("parameter {parameter} cannot alias result {named}: {why}"));
        let result = usize::try_from(named).ok().filter(|&result| result < results.len());
        let result = result.ok_or_else(|| refuse(format!("there are {} results", results.len())))?;
        if leaf.0.device_bytes() != results[result].0.device_bytes() {
            return Err(refuse(format!("{} and {} differ in size", leaf.0, results[result].0)));
        }
        if std::mem::replace(&mut taken[result], true) {
            return Err(refuse("another parameter does".to_owned()));
        }
        aliases.push((parameter, result));
    }

    let key = |leaf: &Leaf| (leaf.0.device_bytes(), memory_kind(leaf).filter(|kind| kind != "device"));
    let mut free = FxHashMap::<_, Vec<usize>>::default();
    (0..results.len())
        .rev()
        .filter(|&result| !taken[result])
        .for_each(|result| free.entry(key(&results[result])).or_default().push(result));
    aliases
        .extend(donors.into_iter().filter_map(|donor| Some((donor, free.get_mut(&key(&parameters[donor]))?.pop()?))));
    Ok(aliases)
}
