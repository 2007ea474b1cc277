//! ALTER of a relation, an index or a schema.

use millrace_types::{Error, Result};

use super::parser::{Parser, unknown_statement};
use super::{Alteration, Ddl, Noun};

impl Parser<'_> {
    pub fn alter(&mut self) -> Result<Ddl> {
        let (noun, if_exists) = (self.noun("alter")?, self.eat("if exists"));
        self.eat("only");
        let (name, mut cascades, mut keys) = (self.name_of(noun)?, false, Vec::new());
        if noun == Noun::Sequence
            && let options @ [_, ..] = &self.sequence_options()?[..]
        {
            let actions = vec![Alteration::SetSequence { column: None, options: options.to_vec() }];
            return Ok(Ddl::Alter { noun, name, if_exists, actions, cascades });
        }
        let actions = self.list(|parser| {
            let mut checks = Vec::new();
            if !parser.eat("add") {
                return parser.alteration(&mut cascades).map(Some);
            }
            if !parser.eat("column") && parser.constraint(None, &mut checks, &mut keys)? {
                return Ok(checks.pop().map(Alteration::AddCheck));
            }
            let if_not_exists = parser.eat("if not exists");
            Ok(Some(Alteration::AddColumn { if_not_exists, column: parser.column(&mut keys)? }))
        })?;
        let actions = actions.into_iter().flatten().chain(keys.into_iter().map(Alteration::AddKey)).collect();
        Ok(Ddl::Alter { noun, name, if_exists, actions, cascades })
    }

    fn alteration(&mut self, cascades: &mut bool) -> Result<Alteration> {
        const VERBS: [&str; 10] = [
            "drop constraint",
            "drop",
            "rename to",
            "rename constraint",
            "rename",
            "alter",
            "owner to",
            "set schema",
            "set",
            "reset",
        ];
        if self.sees_any("enable disable attach detach validate cluster replica force inherit no") {
            return Err(unknown_statement(&format!("ALTER TABLE … {}", self.peek())));
        }
        let verb = self.eat_any(&VERBS).ok_or_else(|| self.unexpected())?;
        if matches!(verb, "drop" | "rename" | "alter") {
            self.eat("column");
        }
        let to = |parser: &mut Self| parser.expect("to").and_then(|()| parser.identifier());
        let alteration = match verb {
            "drop constraint" => Alteration::DropCheck { if_exists: self.eat("if exists"), name: self.identifier()? },
            "drop" => Alteration::DropColumn { if_exists: self.eat("if exists"), name: self.identifier()? },
            "rename to" => Alteration::Rename(self.identifier()?),
            "rename constraint" => Alteration::RenameConstraint { from: self.identifier()?, to: to(self)? },
            "rename" => Alteration::RenameColumn { from: self.identifier()?, to: to(self)? },
            "alter" => self.column_alteration()?,
            "owner to" => Alteration::SetOwner(self.role()?),
            "set schema" => Alteration::SetSchema(self.identifier()?),
            _ if self.sees_any("logged unlogged tablespace without access") => {
                return Err(unknown_statement(&format!("ALTER TABLE … SET {}", self.peek())));
            }
            verb => Alteration::SetOptions(self.topic_options(verb == "set")?),
        };
        if matches!(alteration, Alteration::DropCheck { .. } | Alteration::DropColumn { .. }) {
            *cascades |= self.cascades();
        }
        Ok(alteration)
    }

    fn column_alteration(&mut self) -> Result<Alteration> {
        const CHANGES: [&str; 7] = [
            "set default",
            "drop default",
            "set not null",
            "drop not null",
            "add generated",
            "set generated",
            "drop identity",
        ];
        let column = self.identifier()?;
        Ok(match self.eat_any(&CHANGES) {
            Some("set default") => Alteration::SetDefault { column, sql: Some(self.expr_text(0)?) },
            Some("drop default") => Alteration::SetDefault { column, sql: None },
            Some("add generated") => Alteration::AddIdentity { column, counted: self.identity()? },
            Some("set generated") => Alteration::SetGenerated { column, generated: self.generated()? },
            Some("drop identity") => Alteration::DropIdentity { column, if_exists: self.eat("if exists") },
            Some(words) => Alteration::SetNotNull { column, not_null: words == "set not null" },
            None if self.sees_any("type set restart") => {
                let mut options = Vec::new();
                while self.eat("set") || self.sees("restart") {
                    options.extend(self.sequence_options()?);
                }
                if options.is_empty() {
                    let hint = "To change a type, add a new column and drop the old one.";
                    return Err(Error::unsupported("this change to a column", hint));
                }
                Alteration::SetSequence { column: Some(column), options }
            }
            None => return Err(self.unexpected()),
        })
    }
}
