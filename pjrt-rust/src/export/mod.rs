//! A program with its signature, before it has weights or sizes.

mod flatbuffer;
mod jax;
mod key_path;
mod names;
mod tree;

use std::fmt;
use std::io::Read;
use std::path::Path;

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::Literal;
use pjrt_stablehlo::{Argument, Port, Specialised, Template};

use self::flatbuffer::corrupt;
use crate::{Leaf, Signature};

/// The largest program that can be compiled.
const MAX_BYTES: u64 = 2 << 30;
/// The function that JAX wraps in a `main` which works out the dimension variables. Only it has the parameters' names.
const WRAPPED_MAIN: &str = "_wrapped_jax_export_main";

/// What `jax.export.export(f)(…).serialize()` wrote, or any StableHLO module as text or bytecode.
///
/// Its shapes may be symbolic. A [`Model`](crate::Model) gives it weights and runs it.
pub struct Export {
    source_name: String,
    signature: Signature,
    template: Template,
    /// The positions in the signature of the parameters that the module takes, after any platform index.
    kept: Vec<usize>,
    /// The type of the first parameter, if that chooses among several platforms.
    platform_index: Option<ElementType>,
    /// The module as it was written, if its parameters' shapes are all fixed.
    fixed_code: Option<Vec<u8>>,
}

/// An export for certain shapes.
pub(crate) struct Instance {
    pub specialised: Specialised,
    /// The position in the signature of each parameter that is left.
    pub leaves: Vec<usize>,
}

impl Export {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let file = std::fs::File::open(path)?;
            if file.metadata()?.len() > MAX_BYTES {
                return Err(std::io::Error::other("it is over the limit of 2 GiB"));
            }
            let mut bytes = Vec::new();
            // A pipe has no length, so the reader is left to refuse what is too long.
            file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes =
            read().map_err(|error| Error::invalid_argument(format!("cannot read {}: {error}", path.display())))?;
        Self::from_bytes(&bytes, &path.to_string_lossy())
    }

    /// Reads the contents of a file, such as those of `include_bytes!`. Errors call it `source_name`.
    pub fn from_bytes(bytes: &[u8], source_name: &str) -> Result<Self> {
        let module = jax::module(bytes);
        let exported = module.map(|_| jax::read(bytes)).transpose().map_err(|error| error.context(source_name))?;
        let code = module.unwrap_or(bytes);
        let template = Template::read(code, Some(source_name))?;
        Self::new(code, source_name, template, exported).map_err(|error| error.context(source_name))
    }

    /// Whether the bytes are a serialised JAX export, and not a plain module.
    pub fn is_from_jax(bytes: &[u8]) -> bool {
        jax::module(bytes).is_some()
    }

    /// The names and types of its parameters and results.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    fn new(code: &[u8], source_name: &str, template: Template, exported: Option<jax::Exported>) -> Result<Self> {
        let main = template.signature()?;
        let wrapped = template.signature_of(WRAPPED_MAIN).ok();
        let is_fixed = main.parameters.iter().all(|port| port.pattern.to_shape().is_some());
        let mut export = Self {
            source_name: source_name.to_owned(),
            signature: Signature {
                name: "main".to_owned(),
                platforms: Vec::new(),
                parameters: Vec::new(),
                results: Vec::new(),
            },
            template,
            kept: (0..main.parameters.len()).collect(),
            platform_index: None,
            fixed_code: is_fixed.then(|| code.to_vec()),
        };
        // The wrapped function takes the dimension variables before the arrays, so the two lists end alike.
        let named =
            wrapped.as_ref().filter(|wrapped| wrapped.parameters.len() >= main.parameters.len()).unwrap_or(&main);
        let named = &named.parameters[named.parameters.len() - main.parameters.len()..];
        let Some(exported) = exported else {
            let names: Vec<_> = named.iter().map(|port| port.name.as_deref()).collect();
            export.signature.parameters = names::plain_parameters(&main.parameters, &names);
            export.signature.results = names::plain_results(&main.results);
            return Ok(export);
        };

        let first_array = usize::from(exported.platforms.len() > 1);
        if main.parameters.len() != first_array + exported.kept.len() || main.results.len() != exported.results.len() {
            return Err(corrupt("its module does not take and give as many arrays as its trees have"));
        }
        let mut names = vec![None; exported.parameters.len()];
        for (&position, port) in exported.kept.iter().zip(&named[first_array..]) {
            names[position] = port.name.as_deref();
        }
        let parameters = names::parameters(&exported.parameters, &names);
        let mut parameters = parameters.ok_or_else(|| corrupt("its tree of arguments is not a pair"))?;
        for leaf in &mut parameters {
            leaf.is_used = false;
        }
        for (&position, port) in exported.kept.iter().zip(&main.parameters[first_array..]) {
            let leaf = &mut parameters[position];
            check_agreement(leaf, port)?;
            // Only an array of a fixed shape can be done without.
            leaf.is_used = port.is_used || leaf.fixed_shape().is_none();
        }
        let results = names::results(&exported.results, &main.results);
        results.iter().zip(&main.results).try_for_each(|(leaf, port)| check_agreement(leaf, port))?;

        export.signature =
            Signature { name: exported.name.to_owned(), platforms: exported.platforms, parameters, results };
        export.kept = exported.kept;
        export.platform_index = main.parameters[..first_array].first().map(|port| port.pattern.element());
        if !exported.checks_shapes {
            export.template = export.template.without_shape_assertions();
        }
        Ok(export)
    }

    pub(crate) fn source_name(&self) -> &str {
        &self.source_name
    }

    /// The module as it was written, if it is static and an [`Instance`] has kept all of its parameters.
    pub(crate) fn code_for(&self, instance_parameters: usize) -> Option<&[u8]> {
        self.fixed_code.as_deref().filter(|_| self.platform_index.is_none() && instance_parameters == self.kept.len())
    }

    /// The program for a client of this platform. `shapes` has one for each parameter that is used.
    pub(crate) fn instantiate(&self, platform: &str, shapes: &[Option<Shape>]) -> Result<Instance> {
        let mut arguments = Vec::with_capacity(self.kept.len() + 1);
        if let Some(element) = self.platform_index {
            let index = (self.choose_platform(platform) as u128).to_le_bytes();
            arguments
                .push(Argument::Value(Literal::new(Shape::scalar(element), index[..element.host_bytes()].to_vec())?));
        }
        let mut leaves = Vec::with_capacity(self.kept.len());
        for &position in &self.kept {
            let leaf = &self.signature.parameters[position];
            if let Some(shape) = shapes[position].clone().filter(|_| leaf.is_used) {
                leaves.push(position);
                arguments.push(Argument::Shape(shape));
                continue;
            }
            let shape = leaf.fixed_shape().filter(|_| !leaf.is_used);
            let shape = shape.ok_or_else(|| Error::internal(format!("`{}` has no shape", leaf.name)))?;
            arguments.push(Argument::Value(Literal::splat(shape, vec![0; leaf.element.host_bytes()])?));
        }
        Ok(Instance { specialised: self.template.specialise(&arguments)?, leaves })
    }

    /// Each of our backends also runs what JAX lowers for the other, so that is the second choice.
    fn choose_platform(&self, client_platform: &str) -> usize {
        let own = client_platform.strip_prefix("rust_").unwrap_or(client_platform);
        let position =
            |wanted: &str| self.signature.platforms.iter().position(|name| name.eq_ignore_ascii_case(wanted));
        [client_platform, own, "cpu", "cuda", "rust_cpu", "rust_cuda"].into_iter().find_map(position).unwrap_or(0)
    }
}

/// The trees and the module each give a type for an array.
fn check_agreement(leaf: &Leaf, port: &Port) -> Result<()> {
    let rank = leaf.dims.as_ref().map(Vec::len);
    let has_fixed_shape = |shape: Shape| leaf.check(&shape).is_ok();
    if leaf.element == port.pattern.element()
        && rank == port.pattern.dims().map(<[_]>::len)
        && port.pattern.to_shape().is_none_or(has_fixed_shape)
    {
        return Ok(());
    }
    Err(corrupt(format_args!(
        "`{}` is {} in its tree, but {} in its module",
        leaf.name,
        leaf.type_name(),
        port.pattern
    )))
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Export({} from {})", self.signature.name, self.source_name)
    }
}
