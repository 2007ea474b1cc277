//! Errors as a Postgres client sees them: a SQLSTATE, a message and optional fields.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(pub &'static str);

impl SqlState {
    pub const SUCCESS: Self = Self("00000");
    pub const WARNING: Self = Self("01000");
    pub const PRIVILEGE_NOT_REVOKED: Self = Self("01006");
    pub const PRIVILEGE_NOT_GRANTED: Self = Self("01007");
    pub const CONNECTION_FAILURE: Self = Self("08006");
    pub const OUTCOME_UNKNOWN: Self = Self("08007");
    pub const PROTOCOL_VIOLATION: Self = Self("08P01");
    pub const FEATURE_NOT_SUPPORTED: Self = Self("0A000");
    pub const INVALID_GRANT: Self = Self("0LP01");
    pub const CARDINALITY_VIOLATION: Self = Self("21000");
    pub const DATA_EXCEPTION: Self = Self("22000");
    pub const STRING_TOO_LONG: Self = Self("22001");
    pub const NUMERIC_OUT_OF_RANGE: Self = Self("22003");
    pub const NULL_NOT_ALLOWED: Self = Self("22004");
    pub const INVALID_DATETIME_FORMAT: Self = Self("22007");
    pub const DATETIME_OVERFLOW: Self = Self("22008");
    pub const INVALID_ZONE_DISPLACEMENT: Self = Self("22009");
    pub const INVALID_USE_OF_ESCAPE: Self = Self("2200C");
    pub const SUBSTRING_ERROR: Self = Self("22011");
    pub const SEQUENCE_EXHAUSTED: Self = Self("2200H");
    pub const DIVISION_BY_ZERO: Self = Self("22012");
    pub const INTERVAL_OVERFLOW: Self = Self("22015");
    pub const INVALID_REGULAR_EXPRESSION: Self = Self("2201B");
    pub const INVALID_LOGARITHM: Self = Self("2201E");
    pub const INVALID_POWER: Self = Self("2201F");
    pub const INVALID_WIDTH_BUCKET: Self = Self("2201G");
    pub const INVALID_LIMIT: Self = Self("2201W");
    pub const INVALID_RESULT_OFFSET: Self = Self("2201X");
    pub const INVALID_ENCODING: Self = Self("22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self("22023");
    pub const INVALID_ESCAPE_SEQUENCE: Self = Self("22025");
    pub const ARRAY_SUBSCRIPT_ERROR: Self = Self("2202E");
    pub const INVALID_TEXT: Self = Self("22P02");
    pub const INVALID_BINARY: Self = Self("22P03");
    pub const BAD_COPY_FORMAT: Self = Self("22P04");
    pub const UNTRANSLATABLE_CHARACTER: Self = Self("22P05");
    pub const NOT_NULL_VIOLATION: Self = Self("23502");
    pub const UNIQUE_VIOLATION: Self = Self("23505");
    pub const CHECK_VIOLATION: Self = Self("23514");
    pub const ACTIVE_TRANSACTION: Self = Self("25001");
    pub const READ_ONLY_TRANSACTION: Self = Self("25006");
    pub const NO_ACTIVE_TRANSACTION: Self = Self("25P01");
    pub const IN_FAILED_TRANSACTION: Self = Self("25P02");
    pub const IDLE_IN_TRANSACTION_TIMEOUT: Self = Self("25P03");
    pub const TRANSACTION_TIMEOUT: Self = Self("25P04");
    pub const INVALID_STATEMENT_NAME: Self = Self("26000");
    pub const INVALID_AUTHORIZATION: Self = Self("28000");
    pub const INVALID_PASSWORD: Self = Self("28P01");
    pub const DEPENDENT_OBJECTS: Self = Self("2BP01");
    pub const INVALID_CURSOR_NAME: Self = Self("34000");
    pub const INVALID_SAVEPOINT: Self = Self("3B001");
    pub const INVALID_SCHEMA_NAME: Self = Self("3F000");
    pub const SERIALIZATION_FAILURE: Self = Self("40001");
    pub const DEADLOCK_DETECTED: Self = Self("40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self("42501");
    pub const SYNTAX_ERROR: Self = Self("42601");
    pub const INVALID_NAME: Self = Self("42602");
    pub const DUPLICATE_COLUMN: Self = Self("42701");
    pub const AMBIGUOUS_COLUMN: Self = Self("42702");
    pub const UNDEFINED_COLUMN: Self = Self("42703");
    pub const UNDEFINED_OBJECT: Self = Self("42704");
    pub const DUPLICATE_OBJECT: Self = Self("42710");
    pub const DUPLICATE_ALIAS: Self = Self("42712");
    pub const AMBIGUOUS_FUNCTION: Self = Self("42725");
    pub const GROUPING_ERROR: Self = Self("42803");
    pub const DATATYPE_MISMATCH: Self = Self("42804");
    pub const WRONG_OBJECT_TYPE: Self = Self("42809");
    pub const CANNOT_COERCE: Self = Self("42846");
    pub const UNDEFINED_FUNCTION: Self = Self("42883");
    pub const GENERATED_ALWAYS: Self = Self("428C9");
    pub const RESERVED_NAME: Self = Self("42939");
    pub const UNDEFINED_TABLE: Self = Self("42P01");
    pub const UNDEFINED_PARAMETER: Self = Self("42P02");
    pub const DUPLICATE_CURSOR: Self = Self("42P03");
    pub const DUPLICATE_STATEMENT: Self = Self("42P05");
    pub const DUPLICATE_SCHEMA: Self = Self("42P06");
    pub const DUPLICATE_TABLE: Self = Self("42P07");
    pub const INVALID_COLUMN_REFERENCE: Self = Self("42P10");
    pub const INVALID_TABLE_DEFINITION: Self = Self("42P16");
    pub const INVALID_OBJECT_DEFINITION: Self = Self("42P17");
    pub const INDETERMINATE_DATATYPE: Self = Self("42P18");
    pub const INVALID_RECURSION: Self = Self("42P19");
    pub const WINDOWING_ERROR: Self = Self("42P20");
    pub const INSUFFICIENT_RESOURCES: Self = Self("53000");
    pub const DISK_FULL: Self = Self("53100");
    pub const OUT_OF_MEMORY: Self = Self("53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self("53300");
    pub const LIMIT_EXCEEDED: Self = Self("54000");
    pub const TOO_COMPLEX: Self = Self("54001");
    pub const TOO_MANY_COLUMNS: Self = Self("54011");
    pub const WRONG_STATE: Self = Self("55000");
    pub const OBJECT_IN_USE: Self = Self("55006");
    pub const CANNOT_CHANGE_SETTING: Self = Self("55P02");
    pub const LOCK_NOT_AVAILABLE: Self = Self("55P03");
    pub const QUERY_CANCELED: Self = Self("57014");
    pub const ADMIN_SHUTDOWN: Self = Self("57P01");
    pub const CANNOT_CONNECT_NOW: Self = Self("57P03");
    pub const IO_ERROR: Self = Self("58030");
    pub const SNAPSHOT_TOO_OLD: Self = Self("72000");
    pub const NO_DATA_FOUND: Self = Self("P0002");
    pub const INTERNAL_ERROR: Self = Self("XX000");
    pub const DATA_CORRUPTED: Self = Self("XX001");

    pub fn error(self, message: impl Into<String>) -> Error {
        Error(Box::new(Fields {
            state: self,
            message: message.into(),
            detail: None,
            hint: None,
            context: None,
            violated: None,
        }))
    }
}

/// Boxed, so that a `Result` stays small on the paths that run once per value.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Box<Fields>);

#[derive(Clone, Debug, PartialEq)]
pub struct Fields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where it happened, such as the line of a COPY.
    pub context: Option<String>,
    pub violated: Option<Violated>,
}

/// What a row has violated, for clients that go by names and not by the message.
#[derive(Clone, Debug, PartialEq)]
pub struct Violated {
    pub schema: String,
    pub table: String,
    /// The column of a NOT NULL, or else the constraint.
    pub name: String,
}

impl Error {
    pub fn unsupported(what: impl fmt::Display, hint: impl Into<String>) -> Self {
        SqlState::FEATURE_NOT_SUPPORTED.error(format!("{what} is not supported")).with_hint(hint)
    }

    pub fn internal(what: impl fmt::Display) -> Self {
        SqlState::INTERNAL_ERROR.error(format!("internal error: {what}"))
    }

    pub fn too_deep(what: &str, max_nesting: usize) -> Self {
        SqlState::TOO_COMPLEX.error(format!("{what} is nested more than {max_nesting} levels deep (max_nesting)"))
    }

    pub fn row_too_big(max_row_bytes: usize) -> Self {
        SqlState::LIMIT_EXCEEDED.error(format!("row is larger than {max_row_bytes} bytes (max_row_bytes)"))
    }

    pub(crate) fn invalid_text(type_name: impl fmt::Display, text: &str) -> Self {
        SqlState::INVALID_TEXT.error(format!("invalid input syntax for type {type_name}: \"{}\"", excerpt(text)))
    }

    pub(crate) fn invalid_binary(type_name: impl fmt::Display) -> Self {
        SqlState::INVALID_BINARY.error(format!("incorrect binary data format for type {type_name}"))
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn with_violated(mut self, violated: Violated) -> Self {
        self.0.violated = Some(violated);
        self
    }

    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }
}

/// Cuts user input to a length that suits a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

impl std::ops::Deref for Error {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
