//! Postgres's spellings that sqlparser cannot read, put into ones that it can.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use millrace_types::{Error, Result};

use super::parser::is_word;

/// Stands before the `.*` of `(expression).*`, which sqlparser would otherwise take for part of the expression.
pub const END_OF_RECORD: Token = Token::Char('.');

fn is_any(token: Option<&TokenWithSpan>, words: &str) -> bool {
    token.is_some_and(|token| words.split(' ').any(|word| is_word(&token.token, word)))
}

fn lexed(text: &str) -> Vec<Token> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize().unwrap_or_default();
    tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect()
}

pub fn rewrite(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    // For each bracket that is open, whether it is that of `substring`, and whether SIMILAR has come in it.
    let (mut brackets, mut edits) = (Vec::new(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let near = |step: isize| at.checked_add_signed(step).and_then(|at| tokens.get(at));
        let is = |step: isize, wanted: Token| near(step).is_some_and(|near| near.token == wanted);
        let says = |step: isize, words: &str| is_any(near(step), words);
        match &token.token {
            Token::LParen => brackets.push((says(-1, "substring"), false)),
            Token::RParen => {
                brackets.pop();
                if is(1, Token::Period) && is(2, Token::Mul) {
                    edits.push((at, vec![Token::RParen, END_OF_RECORD]));
                }
            }
            // In `j->>-1` the sign belongs to the number.
            Token::CustomBinaryOperator(symbol)
                if symbol.ends_with(['+', '-']) && !symbol.contains(|c| "~!@#%^&|`?".contains(c)) =>
            {
                let (head, signs) = symbol.split_at(symbol.trim_end_matches(['+', '-']).len());
                let signs = signs.chars().map(|sign| if sign == '+' { Token::Plus } else { Token::Minus });
                edits.push((at, lexed(head).into_iter().chain(signs).collect()));
            }
            Token::Word(word) if word.quote_style.is_none() => {
                let (is_substring, is_similar) = brackets.last().copied().unwrap_or_default();
                let opens_trim = |step: isize| is(step, Token::LParen) && says(step - 1, "trim");
                let ends_query = || near(1).is_none() || is(1, Token::SemiColon) || is(1, Token::RParen);
                if is_substring && is_word(&token.token, "similar") && !says(1, "to") {
                    brackets.pop();
                    brackets.push((true, true));
                    edits.push((at, lexed("FROM")));
                } else if is_similar && is_word(&token.token, "escape") {
                    edits.push((at, lexed("FOR")));
                } else if is_word(&token.token, "from")
                    && (opens_trim(-1) || opens_trim(-2) && says(-1, "leading trailing both"))
                {
                    edits.push((at, Vec::new()));
                } else if is_word(&token.token, "select")
                    && (ends_query() || says(1, "where"))
                    && !(says(-1, "as") || is(-1, Token::Period))
                {
                    edits.push((at, lexed("SELECT FROM (VALUES (1)) AS one")));
                } else if is_word(&token.token, "table")
                    && (is(-1, Token::LParen) || says(-1, "union intersect except"))
                    && matches!(near(1).map(|next| &next.token), Some(Token::Word(_)))
                {
                    edits.push((at, lexed("SELECT * FROM")));
                } else if is_word(&token.token, "interval")
                    && let [
                        Token::LParen,
                        digits @ Token::Number(..),
                        Token::RParen,
                        text @ Token::SingleQuotedString(_),
                    ] = [1, 2, 3, 4].map(|step| near(step).map_or(&Token::EOF, |near| &near.token))
                {
                    edits.push((at + 1, [vec![text.clone()], lexed("SECOND ("), vec![digits.clone()]].concat()));
                    edits.extend([at + 2, at + 4].map(|at| (at, Vec::new())));
                } else if is_word(&token.token, "variadic") && (is(-1, Token::LParen) || is(-1, Token::Comma)) {
                    return Err(Error::unsupported("VARIADIC", "Pass the array's elements as arguments."));
                } else if is_word(&token.token, "exclude") && says(-1, "row preceding following") {
                    if says(1, "no") && says(2, "others") {
                        edits.extend((at..at + 3).map(|at| (at, Vec::new())));
                    } else if says(1, "current group ties") {
                        return Err(Error::unsupported("EXCLUDE in a window's frame", "Use two frames."));
                    }
                }
            }
            _ => {}
        }
    }
    if !edits.is_empty() {
        let mut edits = edits.into_iter().peekable();
        for (at, old) in std::mem::take(tokens).into_iter().enumerate() {
            match edits.next_if(|edit| edit.0 == at) {
                Some((_, new)) => tokens.extend(new.into_iter().map(|token| TokenWithSpan::new(token, old.span))),
                None => tokens.push(old),
            }
        }
    }
    Ok(())
}
