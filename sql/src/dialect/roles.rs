//! Statements about roles.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use super::parser::Parser;
use super::{AccessDdl, Statement};

#[derive(Clone, Debug, PartialEq)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    /// Every role. Only a privilege can be given to it.
    Public,
}

/// Nothing here reads the last three, since there is no second database, no replication protocol and no row policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attribute {
    Superuser,
    Inherit,
    CreateRole,
    Login,
    CreateDb,
    Replication,
    BypassRls,
}

impl Attribute {
    pub const ALL: [(Self, &str); 7] = [
        (Self::Superuser, "superuser"),
        (Self::Inherit, "inherit"),
        (Self::CreateRole, "createrole"),
        (Self::Login, "login"),
        (Self::CreateDb, "createdb"),
        (Self::Replication, "replication"),
        (Self::BypassRls, "bypassrls"),
    ];
}

#[derive(Clone)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

#[derive(Clone, Debug)]
pub enum RoleOption {
    Attribute(Attribute, bool),
    Password(Option<Secret>),
    ValidUntil(String),
    /// None is no limit.
    ConnectionLimit(Option<u32>),
    /// Only CREATE takes this and the next two.
    InRoles(Vec<RoleName>),
    Members(Vec<RoleName>),
    Admins(Vec<RoleName>),
}

#[derive(Clone, Debug)]
pub enum RoleChange {
    Options(Vec<RoleOption>),
    Rename(String),
    /// No value takes the setting away.
    Set(String, Option<String>),
    ResetAll,
}

impl RoleOption {
    fn repeats(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Attribute(one, _), Self::Attribute(other, _)) => one == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Parser<'_> {
    pub fn role(&mut self) -> Result<RoleName> {
        Ok(match self.eat_any(&["current_user", "current_role", "session_user"]) {
            Some("session_user") => RoleName::Session,
            Some(_) => RoleName::Current,
            None => Some(self.identifier()?).filter(|name| name != "public").map_or(RoleName::Public, RoleName::Named),
        })
    }

    fn new_role_name(&mut self) -> Result<String> {
        match self.role()? {
            RoleName::Named(name) if name != "none" && !name.starts_with("pg_") => Ok(name),
            _ => Err(SqlState::RESERVED_NAME
                .error("that role name is reserved")
                .with_detail("So are public, none, current_user and all that start with \"pg_\".")),
        }
    }

    /// None unless the statement is about roles, or what they own.
    pub fn access_ddl(&mut self, verb: &str) -> Result<Option<AccessDdl>> {
        if verb == "alter" && self.eat("default privileges") {
            return self.default_privileges().map(Some);
        }
        if verb == "alter" && self.eat("producer") {
            let name = self.value()?;
            return self.expect("owner to").and_then(|()| Ok(Some(AccessDdl::GiveProducer { name, to: self.role()? })));
        }
        if verb == "drop" && self.eat("owned by") {
            return Ok(Some(AccessDdl::DropOwned { roles: self.list(Self::role)?, cascades: self.cascades() }));
        }
        if self.sees("user mapping for") {
            return Ok(None);
        }
        let Some(noun) = self.eat_any(&["role", "user", "group"]) else { return Ok(None) };
        Ok(Some(match verb {
            "create" => {
                let (name, mut options) = (self.new_role_name()?, self.role_options(true)?);
                options.splice(..0, (noun == "user").then_some(RoleOption::Attribute(Attribute::Login, true)));
                AccessDdl::CreateRole { name, options }
            }
            "alter" if self.sees("all") => return Err(Error::unsupported("ALTER ROLE ALL", "Name a role.")),
            "alter" => AccessDdl::AlterRole { role: self.role()?, change: self.role_change()? },
            _ => AccessDdl::DropRoles { if_exists: self.eat("if exists"), roles: self.list(Self::role)? },
        }))
    }

    fn role_change(&mut self) -> Result<RoleChange> {
        if self.eat("rename to") {
            return self.new_role_name().map(RoleChange::Rename);
        }
        if self.sees("add user") || self.sees("drop user") {
            return Err(Error::unsupported("ALTER GROUP … USER", "Use GRANT and REVOKE."));
        }
        // There is one, under any name.
        if self.eat("in database") && self.identifier().is_ok() && !self.sees_any("set reset") {
            return Err(self.unexpected());
        }
        let Some(verb) = self.eat_any(&["set", "reset"]) else {
            return self.role_options(false).map(RoleChange::Options);
        };
        match self.session_statement(verb)? {
            Some(Statement::Set { name, value, is_local: false, .. }) => Ok(RoleChange::Set(name, value)),
            Some(Statement::ResetAll) => Ok(RoleChange::ResetAll),
            _ => Err(SqlState::SYNTAX_ERROR.error("ALTER ROLE … SET takes a setting and its value")),
        }
    }

    fn role_options(&mut self, is_new: bool) -> Result<Vec<RoleOption>> {
        const WORDS: [&str; 9] = [
            "password",
            "encrypted password",
            "valid until",
            "connection limit",
            "in role",
            "in group",
            "role",
            "user",
            "admin",
        ];
        self.eat("with");
        let mut options = Vec::new();
        while !self.is_at_end() {
            let option = match self.eat_any(&WORDS[..if is_new { 9 } else { 4 }]) {
                Some("password" | "encrypted password") if self.eat("null") => RoleOption::Password(None),
                Some("password" | "encrypted password") => RoleOption::Password(Some(Secret(self.string()?))),
                Some("valid until") => RoleOption::ValidUntil(self.string()?),
                Some("connection limit") => RoleOption::ConnectionLimit(self.connection_limit()?),
                Some("in role" | "in group") => RoleOption::InRoles(self.list(Self::role)?),
                Some("admin") => RoleOption::Admins(self.list(Self::role)?),
                Some(_) => RoleOption::Members(self.list(Self::role)?),
                None => self.attribute().ok_or_else(|| self.unexpected())?,
            };
            if options.iter().any(|earlier| option.repeats(earlier)) {
                return Err(SqlState::SYNTAX_ERROR.error("conflicting or redundant options"));
            }
            options.push(option);
        }
        Ok(options)
    }

    fn attribute(&mut self) -> Option<RoleOption> {
        Attribute::ALL.into_iter().find_map(|(attribute, word)| {
            let is_given = self.eat(word);
            (is_given || self.eat(&format!("no{word}"))).then_some(RoleOption::Attribute(attribute, is_given))
        })
    }

    /// Its error does not repeat the token, which may be a password in the wrong quotes.
    fn string(&mut self) -> Result<String> {
        match self.peek() {
            Token::SingleQuotedString(_) | Token::EscapedStringLiteral(_) | Token::DollarQuotedString(_) => {
                self.value()
            }
            _ => Err(SqlState::SYNTAX_ERROR.error("syntax error: expected a string in single quotes")),
        }
    }

    fn connection_limit(&mut self) -> Result<Option<u32>> {
        let text = self.value()?;
        match text.parse::<i32>() {
            Ok(limit @ -1..) => Ok(limit.try_into().ok()),
            _ => Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid connection limit: {text}"))),
        }
    }
}
