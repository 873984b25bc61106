//! The outer structure of a file: aliases, the module and its functions.

use super::Parser;
use super::regions::Parameter;
use crate::fault::{Fault, Located, invalid};
use crate::ir::{Attributes, Location};
use crate::read::syntax::{Function, Region, Signature, take_text};
use crate::read::types::TypeId;
use crate::size::check_memory;

impl<'a> Parser<'a> {
    /// The functions stand either in one module or directly in the file.
    pub(super) fn file(&mut self) -> Located<()> {
        let mut has_module = false;
        while !self.at.at_end() {
            let start = self.at;
            match self.at.peek() {
                b'#' | b'!' => self.alias()?,
                b'{' => self.resources = self.resources.take().or(Some(self.resource_section()?)),
                _ if has_module => return Err(start.expected("nothing but aliases and resources after the module")),
                _ if self.program.functions.is_empty() && self.module()? => has_module = true,
                _ => self.symbol_definition()?,
            }
        }
        Ok(())
    }

    fn alias(&mut self) -> Located<()> {
        let start = self.at;
        let name = self.at.prefixed(self.at.peek(), "an alias")?;
        self.at.expect("=")?;
        let is_new = if name.starts_with('!') {
            let id = self.value_type()?;
            self.type_aliases.insert(name, id).is_none()
        } else {
            let value = self.at;
            self.attribute()?;
            // Each op may have an alias for its location, and a full table moves into one of twice the size.
            if self.attribute_aliases.len() == self.attribute_aliases.capacity() {
                let bytes = 3 * self.attribute_aliases.len() * size_of_val(&(name, value));
                check_memory(bytes).map_err(|error| start.fault(error))?;
            }
            self.attribute_aliases.insert(name, value).is_none()
        };
        if is_new { Ok(()) } else { Err(start.fault(invalid!("{name} is defined twice"))) }
    }

    /// Parses a module, if one is next.
    fn module(&mut self) -> Located<bool> {
        let start = self.at;
        if self.at.eat_word("module") || self.at.eat_word("builtin.module") {
            self.program.name = if self.at.peek() == b'@' { Some(self.at.symbol()?) } else { None };
            self.program.attributes = self.keyword_dictionary()?;
            self.module_body()?;
        } else if self.at.eat("\"builtin.module\"") {
            let (mut attributes, _) = self.generic_symbol(Self::module_body)?;
            self.program.name = take_text(&mut attributes, "sym_name").map_err(|error| start.fault(error))?;
            self.program.attributes = attributes;
        } else {
            return Ok(false);
        }
        self.at.skip_location().map(|()| true)
    }

    fn module_body(&mut self) -> Located<()> {
        self.at.expect("{")?;
        self.block_label()?;
        while !self.at.eat("}") {
            self.symbol_definition()?;
        }
        Ok(())
    }

    fn symbol_definition(&mut self) -> Located<()> {
        let location = self.location();
        if self.at.eat_word("func.func") {
            let function = self.function(location)?;
            self.program.functions.push(function);
        } else if self.at.eat("\"func.func\"") {
            let function = self.generic_function(location)?;
            self.program.functions.push(function);
        } else if self.at.eat_word("sdy.mesh") {
            let name = self.at.symbol()?;
            self.at.expect("=")?;
            self.program.meshes.push((name, self.at.group()?.to_owned()));
            self.optional_dictionary(&mut Attributes::default())?;
        } else if self.at.eat("\"sdy.mesh\"") {
            let (attributes, _) = self.generic_symbol(|parser| Err(parser.at.expected("no region")))?;
            self.program.add_mesh(attributes).map_err(|error| Fault::new(error, &location))?;
        } else {
            return Err(self.at.expected("`func.func`"));
        }
        self.at.skip_location()
    }

    fn function(&mut self, location: Location) -> Located<Function<'a>> {
        let public = self.at.eat_word("public") || !(self.at.eat_word("private") || self.at.eat_word("nested"));
        let name = self.at.symbol()?;
        let mut signature = Signature::default();
        let (mut named, mut parameter_attributes) = (Vec::new(), Vec::new());
        self.each("(", ")", |parser| {
            let at = parser.at;
            let name = if at.peek() == b'%' { Some(parser.parameter_name()?) } else { None };
            let (value_type, attributes) = parser.type_with_attributes()?;
            named.extend(name.map(|name| Parameter { name, value_type, at }));
            signature.parameters.push(value_type);
            parameter_attributes.push(attributes);
            parser.at.skip_location()
        })?;
        let results = match self.at.eat("->") {
            true if self.at.peek() == b'(' => self.list("(", ")", Self::type_with_attributes)?,
            true => vec![(self.value_type()?, Attributes::default())],
            false => Vec::new(),
        };
        let result_attributes;
        (signature.results, result_attributes) = results.into_iter().unzip();
        self.keyword_dictionary()?;
        // Only a declaration may lack a body, and a declaration cannot be public.
        let has_body = public || self.at.peek() == b'{' && !self.at.rest().starts_with(b"{-#");
        let body = if has_body { self.function_body(&named)? } else { Region::default() };
        Ok(Function { name, public, signature, parameter_attributes, result_attributes, body, location })
    }

    fn function_body(&mut self, parameters: &[Parameter<'a>]) -> Located<Region<'a>> {
        let start = self.at;
        let body = self.region(parameters)?;
        if body.ops.is_empty() {
            Err(start.fault(invalid!("a function's body must end with a return")))
        } else {
            Ok(body)
        }
    }

    fn type_with_attributes(&mut self) -> Located<(TypeId, Attributes)> {
        let (value_type, mut attributes) = (self.value_type()?, Attributes::default());
        self.optional_dictionary(&mut attributes).map(|()| (value_type, attributes))
    }

    fn generic_function(&mut self, location: Location) -> Located<Function<'a>> {
        let start = self.at;
        let mut body = Region::default();
        let (attributes, signature) = self.generic_symbol(|parser| parser.region(&[]).map(|region| body = region))?;
        let signature = signature.ok_or_else(|| start.fault(invalid!("a function needs a `function_type`")))?;
        Function::generic(attributes, signature, body, location).map_err(|error| start.fault(error))
    }

    /// `() <{…}> (region) {…} : () -> ()`, giving the attributes and, apart from them, the `function_type`.
    fn generic_symbol(
        &mut self,
        region: impl FnOnce(&mut Self) -> Located<()>,
    ) -> Located<(Attributes, Option<Signature>)> {
        let (mut attributes, mut signature) = (Attributes::default(), None);
        let mut entry = |parser: &mut Self| {
            if !parser.at.eat_word("function_type") {
                return parser.entry().map(|entry| attributes.0.push(entry));
            }
            parser.at.expect("=")?;
            parser.signature().map(|parsed| signature = Some(parsed))
        };
        ["(", ")"].iter().try_for_each(|token| self.at.expect(token))?;
        if self.at.eat("<") {
            self.each("{", "}", &mut entry)?;
            self.at.expect(">")?;
        }
        if self.at.eat("(") {
            region(self)?;
            self.at.expect(")")?;
        }
        if self.at.peek() == b'{' {
            self.each("{", "}", &mut entry)?;
        }
        [":", "(", ")", "->", "(", ")"].iter().try_for_each(|token| self.at.expect(token))?;
        Ok((attributes, signature))
    }
}
