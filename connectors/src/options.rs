//! A connector's `WITH` list.

use std::collections::BTreeMap;
use std::fmt;

use millrace_types::{Error, Result, SqlState, parse_bool};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, String>);

/// The values may be passwords.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

fn invalid_value(name: &str, value: &str, takes: &str) -> Error {
    invalid(format!("invalid value for option \"{name}\": \"{value}\"")).with_hint(format!("It takes {takes}."))
}

impl Options {
    /// With no value, it removes the option, if it is there.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.0.insert(name.to_owned(), value.to_owned()),
            None => self.0.remove(name),
        };
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str> {
        self.get(name)
            .filter(|value| !value.is_empty())
            .ok_or_else(|| invalid(format!("option \"{name}\" is required")))
    }

    pub(crate) fn check_known(&self, known: &[&str]) -> Result<()> {
        self.0.keys().find(|name| !known.contains(&name.as_str())).map_or(Ok(()), |name| {
            Err(invalid(format!("unrecognized parameter \"{name}\""))
                .with_hint(format!("This connector's own are {}.", known.join(", "))))
        })
    }

    /// One of `choices`, by its name.
    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let find = |value: &str| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            let words = || Vec::from_iter(choices.iter().map(|(word, _)| format!("'{word}'"))).join(" or ");
            found.map(|(_, choice)| *choice).ok_or_else(|| invalid_value(name, value, &words()))
        };
        self.get(name).map(find).transpose()
    }

    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.get(name)
            .map(|value| parse_bool(value).ok_or_else(|| invalid_value(name, value, "true or false")))
            .transpose()
    }

    /// Names between commas, which may be quoted.
    pub(crate) fn list(&self, name: &str) -> Option<Vec<&str>> {
        self.get(name).map(|list| list.split(',').map(|name| name.trim().trim_matches('"')).collect())
    }
}
