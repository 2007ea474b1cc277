//! Splitting a statement into tokens, within the memory that it may take.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use millrace_types::{Error, Result, SqlState};

use crate::error::ToSql;

/// About what a token comes to, with its share of the tree and of the plan.
const TOKEN_BYTES: usize = 512;
const SPACE_BYTES: usize = 2 * size_of::<TokenWithSpan>();

/// Is told, over and over, what the statement will take by its tokens so far.
pub type Admit<'a> = &'a mut dyn FnMut(usize) -> Result<()>;

/// For a name that a value gives, which may be of any length.
pub fn a_few(bytes: usize) -> Result<()> {
    if bytes > 1000 * TOKEN_BYTES { Err(SqlState::LIMIT_EXCEEDED.error("a name has too many parts")) } else { Ok(()) }
}

/// Leaves white space out.
pub fn tokenize(sql: &str, admit: Admit<'_>) -> Result<Vec<TokenWithSpan>> {
    let (mut tokens, mut bytes) = (Vec::new(), 0);
    let count = |token: TokenWithSpan| {
        bytes += if matches!(token.token, Token::Whitespace(_)) { SPACE_BYTES } else { TOKEN_BYTES };
        // The tokenizer has no other way to be stopped. This is no panic, and calls no hook.
        admit(bytes).unwrap_or_else(|error| resume_unwind(Box::new(error)));
        token
    };
    let mut tokenizer = Tokenizer::new(&PostgreSqlDialect {}, sql);
    match catch_unwind(AssertUnwindSafe(|| tokenizer.tokenize_with_location_into_buf_with_mapper(&mut tokens, count))) {
        Ok(result) => result.map_err(ParserError::from).sql()?,
        Err(cause) => return Err(*cause.downcast::<Error>().unwrap_or_else(|panic| resume_unwind(panic))),
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}
