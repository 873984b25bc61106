//! The modules of a crate: what each defines and names, and in which file a name is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree};

use crate::Result;

/// For each file, the files that it imports from, with the names.
pub type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, BTreeSet<String>>>;

/// The text of a file, given its path within `src`.
type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;
/// The segments of a path such as `crate::plan::Step`.
type Segments = Vec<String>;
/// A position in the list of modules.
type ModuleId = usize;

const ROOT: ModuleId = 0;

#[derive(Default)]
struct Module {
    file: PathBuf,
    parent: Option<ModuleId>,
    children: BTreeMap<String, ModuleId>,
    defined: BTreeSet<String>,
    /// What each name from a `use` stands for.
    aliases: BTreeMap<String, Segments>,
    /// The paths before `::*`.
    globs: Vec<Segments>,
    /// Every path in its code.
    named: BTreeSet<Segments>,
}

#[derive(Clone, Copy)]
enum Target {
    Module(ModuleId),
    ItemIn(ModuleId),
}

/// The names that are being looked up, each with its module. A `use` may lead back to one of them.
type Pending = Vec<(ModuleId, String)>;

pub struct Modules(Vec<Module>);

impl Modules {
    pub fn read(read: Read) -> Result<Self> {
        let mut modules = Self(Vec::new());
        modules.add_file(read, ["lib.rs".into(), "main.rs".into()], Path::new(""), None)?;
        Ok(modules)
    }

    /// Adds the module in whichever of two files exists. The files of its children are in `folder`.
    fn add_file(
        &mut self,
        read: Read,
        files: [PathBuf; 2],
        folder: &Path,
        parent: Option<ModuleId>,
    ) -> Result<ModuleId> {
        let Some((file, text)) = files.iter().find_map(|file| Some((file, read(file)?))) else {
            return Err(format!("cannot read {} or {}", files[0].display(), files[1].display()).into());
        };
        let parsed = syn::parse_file(&text).map_err(|error| format!("{}: {error}", file.display()))?;
        self.add(read, file, &parsed.items, folder, parent)
    }

    fn add(
        &mut self,
        read: Read,
        file: &Path,
        items: &[Item],
        folder: &Path,
        parent: Option<ModuleId>,
    ) -> Result<ModuleId> {
        let id = self.0.len();
        self.0.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            let Item::Mod(child) = item else {
                self.0[id].defined.extend(name_of(item));
                self.0[id].visit_item(item);
                continue;
            };
            if is_for_tests(child) {
                continue;
            }
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let child = match &child.content {
                Some((_, items)) => self.add(read, file, items, &folder, Some(id))?,
                None => self.add_file(read, [folder.with_extension("rs"), folder.join("mod.rs")], &folder, Some(id))?,
            };
            self.0[id].children.insert(name, child);
        }
        Ok(id)
    }

    pub fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (id, module) in self.0.iter().enumerate() {
            let own = imports.entry(module.file.clone()).or_default();
            let mut add = |from: ModuleId, name: &str| {
                if self.0[from].file != module.file {
                    own.entry(self.0[from].file.clone()).or_default().insert(name.to_owned());
                }
            };
            for path in &module.named {
                if let Some(Target::ItemIn(from)) = self.resolve(id, path, false, &mut Pending::new()) {
                    add(from, &path[path.len() - 1]);
                }
            }
            for path in &module.globs {
                if let Some(Target::Module(from) | Target::ItemIn(from)) =
                    self.resolve(id, path, true, &mut Pending::new())
                {
                    add(from, "*");
                }
            }
        }
        imports
    }

    /// `None` for what is outside the crate, or local. `is_prefix` says that `::` follows the path.
    fn resolve(&self, from: ModuleId, path: &[String], is_prefix: bool, pending: &mut Pending) -> Option<Target> {
        let mut module = from;
        for (at, segment) in path.iter().enumerate() {
            let target = match segment.as_str() {
                "crate" => Target::Module(ROOT),
                "self" => Target::Module(module),
                "super" => Target::Module(self.0[module].parent?),
                name => self.look_up(module, name, is_prefix || at + 1 < path.len(), pending)?,
            };
            match target {
                Target::Module(inner) => module = inner,
                Target::ItemIn(_) => return Some(target),
            }
        }
        Some(Target::Module(module))
    }

    fn look_up(&self, id: ModuleId, name: &str, is_prefix: bool, pending: &mut Pending) -> Option<Target> {
        let module = &self.0[id];
        // A module and a function may have the same name, and only the module can be a prefix.
        let child = module.children.get(name).map(|&child| Target::Module(child));
        if is_prefix && child.is_some() {
            return child;
        }
        if module.defined.contains(name) {
            return Some(Target::ItemIn(id));
        }
        let key = (id, name.to_owned());
        if pending.contains(&key) {
            return None;
        }
        pending.push(key);
        let target = match module.aliases.get(name) {
            Some(path) => self.resolve(id, path, is_prefix, pending),
            None => child.or_else(|| {
                let through =
                    |glob: &Segments| self.resolve(id, &[&glob[..], &[name.to_owned()]].concat(), is_prefix, pending);
                module.globs.iter().find_map(through)
            }),
        };
        pending.pop();
        target
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn is_for_tests(module: &ItemMod) -> bool {
    let mut lists = module.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
                return;
            }
        };
        if name != "self" {
            path.push(name.to_string());
        }
        self.aliases.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path.clone());
        self.named.insert(path);
    }

    /// The arguments of a macro have no grammar, so any names with `::` between them count as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 && !path.is_empty() => path.push(name.to_string()),
                TokenTree::Ident(name) => self.add_path(std::mem::replace(&mut path, vec![name.to_string()])),
                TokenTree::Group(group) => {
                    self.add_path(std::mem::take(&mut path));
                    self.add_tokens(group.stream());
                }
                _ => self.add_path(std::mem::take(&mut path)),
            }
            colons = 0;
        }
        self.add_path(path);
    }

    fn add_path(&mut self, path: Segments) {
        // A lone name is local, or came by a `use`.
        if path.len() > 1 {
            self.named.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Segments::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}
