//! Why an import stopped: where, what, and the flag that would settle it.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Error {
    place: Option<String>,
    message: String,
    hint: Option<String>,
}

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { place: None, message: message.to_string(), hint: None }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts a wider place before the one that it has.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        let inner = self.place.map(|inner| format!(", {inner}")).unwrap_or_default();
        Self { place: Some(format!("{place}{inner}")), ..self }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        self.at(format_args!("column {}", shown(name)))
    }

    fn from_parts(message: &str, detail: Option<&str>, hint: Option<&str>) -> Self {
        let detail = detail.map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
        Self { hint: hint.map(str::to_owned), ..Self::new(format!("{message}{detail}")) }
    }
}

/// Text from the file, in quotes, short, and safe to print on a terminal.
pub fn shown(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    format!("\"{}\"", millrace_types::excerpt(text).chars().map(escape).collect::<String>())
}

/// An argument as a shell needs it.
pub fn typed(argument: &str) -> String {
    let is_plain = !argument.is_empty() && argument.chars().all(|c| c.is_alphanumeric() || "_=-/.".contains(c));
    let argument = millrace_types::excerpt(argument).replace(char::is_control, " ");
    if is_plain { argument } else { format!("'{}'", argument.replace('\'', "'\\''")) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message.replace(char::is_control, " "))?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, ". {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<millrace_types::Error> for Error {
    fn from(error: millrace_types::Error) -> Self {
        Self::from_parts(&error.message, error.detail.as_deref(), error.hint.as_deref())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(error), _) => Self::from_parts(error.message(), error.detail(), error.hint()),
            (None, Some(cause)) => Self::new(format!("{error}: {cause}")),
            (None, None) => Self::new(error),
        }
    }
}
