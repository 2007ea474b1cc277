//! Where the errors of the engine, the parser and DataFusion become SQLSTATEs.

use std::error::Error as StdError;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::object_store;
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::parser::ParserError;
use millrace_engine::Error as EngineError;
use millrace_types::{Error, Result, SqlState};

pub trait ToSql<T> {
    fn sql(self) -> Result<T>;
}

impl<T, E: StdError + 'static> ToSql<T> for Result<T, E> {
    fn sql(self) -> Result<T> {
        self.map_err(|error| convert(&error))
    }
}

/// Carries one of our errors through DataFusion.
pub fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The innermost error that has a known meaning decides.
fn convert(error: &(dyn StdError + 'static)) -> Error {
    let chain: Vec<_> = std::iter::successors(Some(error), |error| (*error).source()).collect();
    chain.into_iter().rev().find_map(recognize).unwrap_or_else(|| Error::internal(error))
}

fn recognize(error: &(dyn StdError + 'static)) -> Option<Error> {
    if let Some(error) = error.downcast_ref::<Error>() {
        return Some(error.clone());
    }
    if let Some(error) = error.downcast_ref::<EngineError>() {
        return Some(from_engine(error));
    }
    if let Some(error) = error.downcast_ref::<ParserError>() {
        return Some(from_parser(error));
    }
    if let Some(error) = error.downcast_ref::<std::io::Error>() {
        let is_full = error.kind() == std::io::ErrorKind::StorageFull;
        return Some(if is_full { SqlState::DISK_FULL } else { SqlState::IO_ERROR }.error(error.to_string()));
    }
    if let Some(error) = error.downcast_ref::<object_store::Error>() {
        return Some(SqlState::IO_ERROR.error(format!("the history store failed: {error}")));
    }
    if let Some(error) = error.downcast_ref::<ParquetError>() {
        return Some(Error::internal(error));
    }
    let arrow =
        error.downcast_ref::<ArrowError>().or_else(|| error.downcast_ref::<Box<ArrowError>>().map(|boxed| &**boxed));
    arrow.and_then(from_arrow).or_else(|| error.downcast_ref().and_then(from_datafusion))
}

pub fn from_engine(error: &EngineError) -> Error {
    let state = match error {
        EngineError::DiskFull { .. } => SqlState::DISK_FULL,
        EngineError::Io { .. } | EngineError::Stopped(_) | EngineError::Refused(_) => SqlState::IO_ERROR,
        EngineError::Unavailable(_) | EngineError::Indexing => SqlState::INSUFFICIENT_RESOURCES,
        EngineError::Damaged { .. } => SqlState::DATA_CORRUPTED,
        EngineError::OutcomeUnknown(_) => SqlState::OUTCOME_UNKNOWN,
        EngineError::TopicDropped => SqlState::UNDEFINED_TABLE,
        EngineError::NameTaken(_) => SqlState::DUPLICATE_TABLE,
        EngineError::Conflict(_) | EngineError::Abandoned | EngineError::LocksLost(_) => {
            SqlState::SERIALIZATION_FAILURE
        }
        EngineError::Deadlock => SqlState::DEADLOCK_DETECTED,
        EngineError::Locked(_) => SqlState::LOCK_NOT_AVAILABLE,
        EngineError::TooManyLocks(_) => SqlState::OUT_OF_MEMORY,
        EngineError::SnapshotTooOld(_) => SqlState::SNAPSHOT_TOO_OLD,
    };
    state.error(error.to_string())
}

fn from_parser(error: &ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => {
            SqlState::TOO_COMPLEX.error("the statement is nested too deeply (max_nesting)")
        }
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            SqlState::SYNTAX_ERROR.error(format!("syntax error: {}", first_line(message)))
        }
    }
}

fn from_arrow(error: &ArrowError) -> Option<Error> {
    Some(match error {
        ArrowError::DivideByZero => SqlState::DIVISION_BY_ZERO.error("division by zero"),
        ArrowError::ArithmeticOverflow(message) => {
            SqlState::NUMERIC_OUT_OF_RANGE.error(format!("out of range: {message}"))
        }
        ArrowError::CastError(message) | ArrowError::ParseError(message) => {
            from_execution(message, SqlState::INVALID_TEXT)
        }
        ArrowError::ComputeError(message) | ArrowError::InvalidArgumentError(message) => {
            from_execution(message, SqlState::DATA_EXCEPTION)
        }
        ArrowError::OffsetOverflowError(_) => {
            SqlState::LIMIT_EXCEEDED.error("the values of a column take more than 2 GB for one batch of rows")
        }
        ArrowError::NotYetImplemented(message) => unsupported(message),
        _ => return None,
    })
}

fn from_datafusion(error: &DataFusionError) -> Option<Error> {
    Some(match error {
        DataFusionError::Plan(message) => from_planning(message),
        DataFusionError::Internal(message) if message.starts_with("Failed to coerce") => {
            SqlState::UNDEFINED_FUNCTION.error(first_line(message))
        }
        DataFusionError::NotImplemented(message) => unsupported(message),
        DataFusionError::Execution(message) => from_execution(message, SqlState::DATA_EXCEPTION),
        DataFusionError::ResourcesExhausted(message) => SqlState::OUT_OF_MEMORY
            .error("the query needs more memory than is left (query_memory)")
            .with_detail(message.clone()),
        // The binder has resolved every name, so this is a reference that DataFusion cannot carry to where it stands.
        DataFusionError::SchemaError(cause, _) => match **cause {
            SchemaError::FieldNotFound { .. } => unsupported("this use of an outer or ungrouped column"),
            _ => unsupported(&cause.to_string()),
        },
        _ => return None,
    })
}

fn unsupported(message: &str) -> Error {
    SqlState::FEATURE_NOT_SUPPORTED
        .error(format!("not supported: {}", first_line(message)))
        .with_hint("Try writing the query another way.")
}

/// DataFusion has one kind of planning error, so its words must tell them apart.
fn from_planning(message: &str) -> Error {
    const PHRASES: [(&str, SqlState); 14] = [
        ("Invalid function", SqlState::UNDEFINED_FUNCTION),
        ("No function matches", SqlState::UNDEFINED_FUNCTION),
        ("Cannot coerce arithmetic", SqlState::UNDEFINED_FUNCTION),
        ("Cannot infer common", SqlState::UNDEFINED_FUNCTION),
        ("Cannot get result type", SqlState::UNDEFINED_FUNCTION),
        ("must be in GROUP BY", SqlState::GROUPING_ERROR),
        ("Aggregate functions are not allowed", SqlState::GROUPING_ERROR),
        ("HAVING clause references", SqlState::GROUPING_ERROR),
        ("non-boolean predicate", SqlState::DATATYPE_MISMATCH),
        ("Incompatible inputs", SqlState::DATATYPE_MISMATCH),
        ("must appear in select list", SqlState::INVALID_COLUMN_REFERENCE),
        ("LIMIT must be", SqlState::INVALID_LIMIT),
        ("OFFSET must be", SqlState::INVALID_RESULT_OFFSET),
        ("number of columns", SqlState::SYNTAX_ERROR),
    ];
    if message.contains("pipeline breaking") || message.contains("unbounded") {
        let hint = "Sorting and aggregating need an end of input. Read with WAIT instead.";
        return Error::unsupported("FOLLOW in a query that could never return a row", hint);
    }
    match PHRASES.iter().find(|(phrase, _)| message.contains(phrase)) {
        Some((_, state)) => state.error(first_line(message)),
        None => unsupported(message),
    }
}

fn from_execution(message: &str, otherwise: SqlState) -> Error {
    const PHRASES: [(&str, SqlState); 5] = [
        ("more than one row", SqlState::CARDINALITY_VIOLATION),
        ("Regular expression", SqlState::INVALID_REGULAR_EXPRESSION),
        ("verflow", SqlState::NUMERIC_OUT_OF_RANGE),
        ("too large", SqlState::NUMERIC_OUT_OF_RANGE),
        ("Can't cast value", SqlState::NUMERIC_OUT_OF_RANGE),
    ];
    PHRASES
        .iter()
        .find(|(phrase, _)| message.contains(phrase))
        .map_or(otherwise, |(_, state)| *state)
        .error(first_line(message))
}

/// DataFusion's messages can hold whole plans.
fn first_line(message: &str) -> String {
    message.lines().next().unwrap_or_default().chars().take(400).collect()
}
