//! GRANT, REVOKE and their kin.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::parser::Parser;
use super::{Name, RoleChange, RoleName, RoleOption};

#[derive(Clone, Debug)]
pub enum AccessDdl {
    CreateRole {
        name: String,
        options: Vec<RoleOption>,
    },
    AlterRole {
        role: RoleName,
        change: RoleChange,
    },
    DropRoles {
        roles: Vec<RoleName>,
        if_exists: bool,
    },
    Membership {
        roles: Vec<RoleName>,
        members: Vec<RoleName>,
        grant: Giving,
    },
    Privileges {
        on: Granted,
        change: PrivilegeChange,
    },
    /// For what `roles` make later, or with none, the current one. No schemas means all.
    Defaults {
        roles: Vec<RoleName>,
        schemas: Vec<String>,
        change: PrivilegeChange,
    },
    Reassign {
        roles: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascades: bool,
    },
    GiveProducer {
        name: String,
        to: RoleName,
    },
}

/// The option is the right to pass it on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Giving {
    Grant { with_option: bool },
    Revoke { only_option: bool, cascades: bool },
}

impl Giving {
    pub fn verb(self) -> &'static str {
        if matches!(self, Self::Grant { .. }) { "GRANT" } else { "REVOKE" }
    }
}

#[derive(Clone, Debug)]
pub struct PrivilegeChange {
    pub grant: Giving,
    pub class: Class,
    /// None means all that the object has.
    pub privileges: Option<Privileges>,
    pub grantees: Vec<RoleName>,
}

#[derive(Clone, Debug)]
pub enum Granted {
    Named(Vec<Name>),
    AllIn(Vec<String>),
}

/// The bits are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Privileges(u16);

bitflags::bitflags! {
    impl Privileges: u16 {
        const INSERT = 1;
        const SELECT = 1 << 1;
        const UPDATE = 1 << 2;
        const DELETE = 1 << 3;
        const TRUNCATE = 1 << 4;
        const REFERENCES = 1 << 5;
        const TRIGGER = 1 << 6;
        const EXECUTE = 1 << 7;
        const USAGE = 1 << 8;
        const CREATE = 1 << 9;
        const TEMPORARY = 1 << 10;
        const CONNECT = 1 << 11;
    }
}

impl Privileges {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        Self::from_name(if name == "TEMP" { "TEMPORARY" } else { &name })
    }

    /// Each one, with its letter in an `aclitem`.
    pub fn lettered() -> impl Iterator<Item = (Self, char)> {
        Self::all().iter().zip("arwdDxtXUCTc".chars())
    }

    /// Of the first.
    pub fn name(self) -> &'static str {
        self.iter_names().next().map_or("", |(name, _)| name)
    }
}

/// A kind of object that privileges are held on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// Or a view.
    Table,
    Sequence,
    Schema,
    /// Or a sink.
    Group,
    Database,
}

impl Class {
    pub fn privileges(self) -> Privileges {
        use Privileges as P;
        match self {
            Self::Table => P::INSERT | P::SELECT | P::UPDATE | P::DELETE | P::TRUNCATE | P::REFERENCES | P::TRIGGER,
            Self::Sequence => P::SELECT | P::UPDATE | P::USAGE,
            Self::Schema => P::USAGE | P::CREATE,
            Self::Group => P::USAGE,
            Self::Database => P::CREATE | P::TEMPORARY | P::CONNECT,
        }
    }
}

fn other_object(what: impl std::fmt::Display) -> Error {
    let hint = "Privileges are held on tables, views, sequences, schemas, consumer groups, sinks and the database.";
    Error::unsupported(format!("a privilege on {what}"), hint)
}

impl Parser<'_> {
    pub fn grant(&mut self, verb: &str) -> Result<AccessDdl> {
        let ahead = (0..).map(|ahead| &self.tokens.peek_nth_token_ref(ahead).token);
        let mut rest = ahead.take_while(|token| !matches!(token, Token::EOF | Token::SemiColon));
        if !rest.any(|token| super::parser::is_word(token, "on")) {
            let only_option = verb == "revoke" && self.eat("admin option for");
            let roles = self.list(Self::role)?;
            let (members, grant) = self.grantees(verb, only_option, "with admin option")?;
            return Ok(AccessDdl::Membership { roles, members, grant });
        }
        let (on, change) = self.privilege_change(verb, Self::granted)?;
        Ok(AccessDdl::Privileges { on, change })
    }

    pub fn reassign(&mut self) -> Result<AccessDdl> {
        let roles = self.expect("owned by").and_then(|()| self.list(Self::role))?;
        Ok(AccessDdl::Reassign { roles, to: self.expect("to").and_then(|()| self.role())? })
    }

    pub fn default_privileges(&mut self) -> Result<AccessDdl> {
        let (mut roles, mut schemas) = (Vec::new(), Vec::new());
        while let Some(words) = self.eat_any(&["for role", "for user", "in schema"]) {
            match words {
                "in schema" => schemas.extend(self.list(Self::identifier)?),
                _ => roles.extend(self.list(Self::role)?),
            }
        }
        let verb = self.eat_any(&["grant", "revoke"]).ok_or_else(|| self.unexpected())?;
        let class = |parser: &mut Self| match parser.eat_any(&["tables", "topics", "sequences", "schemas"]) {
            Some("schemas") if !schemas.is_empty() => {
                Err(SqlState::INVALID_GRANT.error("cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS"))
            }
            Some("schemas") => Ok(((), Class::Schema)),
            Some("sequences") => Ok(((), Class::Sequence)),
            Some(_) => Ok(((), Class::Table)),
            None if parser.sees_any("functions routines types") => Err(other_object(parser.peek())),
            None => Err(parser.unexpected()),
        };
        let ((), change) = self.privilege_change(verb, class)?;
        Ok(AccessDdl::Defaults { roles, schemas, change })
    }

    fn privilege_change<T>(
        &mut self,
        verb: &str,
        objects: impl FnOnce(&mut Self) -> Result<(T, Class)>,
    ) -> Result<(T, PrivilegeChange)> {
        let only_option = verb == "revoke" && self.eat("grant option for");
        let privileges = match self.eat_any(&["all privileges", "all"]) {
            Some(_) => None,
            None => Some(self.list(Self::privilege)?.into_iter().collect()),
        };
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("a privilege on a column", "Grant it on a view of those columns."));
        }
        let (on, class) = self.expect("on").and_then(|()| objects(self))?;
        let (grantees, grant) = self.grantees(verb, only_option, "with grant option")?;
        Ok((on, PrivilegeChange { grant, class, privileges, grantees }))
    }

    fn privilege(&mut self) -> Result<Privileges> {
        let name = self.label()?;
        let unknown = || SqlState::SYNTAX_ERROR.error(format!("unrecognized privilege type \"{name}\""));
        Privileges::named(&name).ok_or_else(unknown)
    }

    fn granted(&mut self) -> Result<(Granted, Class)> {
        const OTHERS: &str = "domain foreign function language large parameter procedure routine tablespace type";
        const CLASSES: [(&str, Class); 7] = [
            ("table", Class::Table),
            ("topic", Class::Table),
            ("sequence", Class::Sequence),
            ("schema", Class::Schema),
            ("consumer group", Class::Group),
            ("sink", Class::Group),
            ("database", Class::Database),
        ];
        if self.eat("all") {
            let class = match self.eat_any(&["tables", "topics", "sequences"]) {
                Some("sequences") => Class::Sequence,
                Some(_) => Class::Table,
                None if self.sees_any("functions procedures routines") => return Err(other_object(self.peek())),
                None => return Err(self.unexpected()),
            };
            return Ok((Granted::AllIn(self.expect("in schema").and_then(|()| self.list(Self::identifier))?), class));
        }
        // Any of these words may be a table's name.
        let next = &self.tokens.peek_nth_token_ref(1).token;
        let is_noun =
            matches!(next, Token::Word(_)) && !["to", "from"].iter().any(|it| super::parser::is_word(next, it));
        if is_noun && self.sees_any(OTHERS) {
            return Err(other_object(format!("a {}", self.peek())));
        }
        let class = CLASSES.into_iter().find(|(words, _)| is_noun && self.eat(words)).map_or(Class::Table, |it| it.1);
        let name = |parser: &mut Self| match class {
            Class::Table | Class::Sequence => parser.name(),
            _ => Ok(Name { schema: None, name: parser.identifier()? }),
        };
        Ok((Granted::Named(self.list(name)?), class))
    }

    fn grantees(&mut self, verb: &str, only_option: bool, option: &str) -> Result<(Vec<RoleName>, Giving)> {
        self.expect(if verb == "grant" { "to" } else { "from" })?;
        let grantees = self.list(|parser| {
            parser.eat("group");
            parser.role()
        })?;
        let with_option = verb == "grant" && self.eat(option);
        if self.eat("granted by") && self.role()? != RoleName::Current {
            return Err(Error::unsupported("GRANTED BY another role", "SET ROLE to it first."));
        }
        Ok(match verb {
            "grant" => (grantees, Giving::Grant { with_option }),
            _ => (grantees, Giving::Revoke { only_option, cascades: self.cascades() }),
        })
    }
}
