//! `AT …` after a relation's name. sqlparser does not know it, so its tokens are rewritten as arguments,
//! `orders("at offset", 5, "wait", '1s')`, and [`At::from_arguments`] reads those back from the tree. The labels are
//! backquoted words, which Postgres's tokenizer never makes, so no user can write this form.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use millrace_types::{Error, Result, SqlState};

use super::grammar::Grammar;
use super::parser::{is_word, normalize};
use crate::error::ToSql;

const LABEL_QUOTE: char = '`';

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    Offset(Expr),
    Timestamp(Expr),
    Group { name: String, member: Option<Box<Expr>>, peek: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct At {
    pub start: Start,
    pub wait: Option<Expr>,
    pub follow: bool,
    /// The query names `_deleted`. The binder finds that out.
    pub shows_tombstones: bool,
}

impl At {
    /// None if these are a real function's arguments.
    pub fn from_arguments(arguments: &[FunctionArg]) -> Option<Self> {
        let mut exprs = arguments.iter().map_while(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let mut at = None;
        while let Some(Expr::Identifier(label)) = exprs.next()
            && label.quote_style == Some(LABEL_QUOTE)
        {
            let at =
                at.get_or_insert(Self { start: Start::Earliest, wait: None, follow: false, shows_tombstones: false });
            match label.value.as_str() {
                "latest" => at.start = Start::Latest,
                "offset" => at.start = Start::Offset(exprs.next()?.clone()),
                "timestamp" => at.start = Start::Timestamp(exprs.next()?.clone()),
                "group" => {
                    let Expr::Identifier(name) = exprs.next()? else { return None };
                    at.start = Start::Group { name: normalize(name), member: None, peek: false };
                }
                "member" if let Start::Group { member, .. } = &mut at.start => {
                    *member = exprs.next().cloned().map(Box::new)
                }
                "peek" if let Start::Group { peek, .. } = &mut at.start => *peek = true,
                "wait" => at.wait = exprs.next().cloned(),
                "follow" => at.follow = true,
                _ => {}
            }
        }
        at
    }
}

pub fn is_group_label(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.quote_style == Some(LABEL_QUOTE) && word.value == "group")
}

fn start_word(token: &Token) -> Option<&'static str> {
    ["offset", "timestamp", "earliest", "latest", "group"].into_iter().find(|word| is_word(token, word))
}

pub fn rewrite(tokens: Vec<TokenWithSpan>, max_nesting: usize) -> Result<Vec<TokenWithSpan>> {
    if !tokens.windows(2).any(|pair| is_word(&pair[0].token, "at") && start_word(&pair[1].token).is_some()) {
        return Ok(tokens);
    }
    let mut out = Vec::with_capacity(tokens.len());
    let grammar = Grammar::default();
    let mut parser = grammar.parser(tokens, max_nesting);
    // For each open bracket, whether a relation may follow a comma there.
    let mut in_from = vec![false];
    // The `AT` after a new sink's or source's own FROM belongs to that statement.
    let mut has_own_from = false;
    loop {
        let token = parser.next_token();
        let here = in_from.len() - 1;
        match &token.token {
            Token::EOF => return Ok(out),
            Token::LParen | Token::LBracket => {
                in_from.push(token.token == Token::LParen && expects_relation(&out, in_from[here]))
            }
            Token::RParen | Token::RBracket if here > 0 => drop(in_from.pop()),
            Token::SemiColon => in_from = vec![false],
            Token::Word(word) if word.quote_style.is_none() => {
                use Keyword::*;
                has_own_from |= (is_word(&token.token, "sink") || is_word(&token.token, "source"))
                    && out.last().is_some_and(|last| is_word(&last.token, "create"));
                match word.keyword {
                    FROM if std::mem::take(&mut has_own_from) => {}
                    FROM => in_from[here] |= !out.last().is_some_and(|last| is_word(&last.token, "distinct")),
                    USING => in_from[here] = true,
                    SELECT | WHERE | GROUP | HAVING | WINDOW | ORDER | VALUES | RETURNING => in_from[here] = false,
                    AT if follows_relation(&out, in_from[here])
                        && start_word(&parser.peek_token_ref().token).is_some() =>
                    {
                        rewrite_clause(&mut parser, &mut out)?;
                        continue;
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        out.push(token);
    }
}

fn expects_relation(before: &[TokenWithSpan], in_from: bool) -> bool {
    in_from
        && before.last().is_some_and(|last| {
            matches!(last.token, Token::Comma | Token::LParen)
                || ["from", "join", "using"].iter().any(|word| is_word(&last.token, word))
        })
}

fn follows_relation(mut before: &[TokenWithSpan], in_from: bool) -> bool {
    loop {
        match before {
            [rest @ .., dot, _] if dot.token == Token::Period => before = rest,
            [rest @ .., name] => return matches!(name.token, Token::Word(_)) && expects_relation(rest, in_from),
            [] => return false,
        }
    }
}

/// So that a name which is also a function's, or a keyword, stays a name.
fn quoted(name: TokenWithSpan) -> TokenWithSpan {
    match &name.token {
        Token::Word(word) => TokenWithSpan::wrap(Token::make_word(&normalize(&word.to_ident(name.span)), Some('"'))),
        _ => name,
    }
}

fn rewrite_clause(parser: &mut Parser<'_>, out: &mut Vec<TokenWithSpan>) -> Result<()> {
    let label =
        |separator: Token, word: &str| [separator, Token::make_word(word, Some(LABEL_QUOTE))].map(TokenWithSpan::wrap);
    let copy_expr = |parser: &mut Parser<'_>, out: &mut Vec<TokenWithSpan>| {
        let start = parser.index();
        parser.parse_expr().sql()?;
        out.push(TokenWithSpan::wrap(Token::Comma));
        out.extend((start..parser.index()).map(|index| parser.token_at(index).clone()));
        Ok::<_, Error>(())
    };
    let start = start_word(&parser.next_token().token).unwrap_or_default();
    out.extend(label(Token::LParen, start));
    if matches!(start, "offset" | "timestamp") {
        copy_expr(parser, out)?;
    }
    if start == "group" {
        let name = parser.next_token();
        if !matches!(name.token, Token::Word(_)) {
            return Err(SqlState::SYNTAX_ERROR.error("AT GROUP takes a group's name"));
        }
        out.extend([TokenWithSpan::wrap(Token::Comma), quoted(name)]);
        if let Some(word) = ["member", "peek"].into_iter().find(|word| is_word(&parser.peek_token_ref().token, word)) {
            parser.advance_token();
            out.extend(label(Token::Comma, word));
            if word == "member" {
                copy_expr(parser, out)?;
            }
        }
    }
    let next =
        |parser: &Parser<'_>| ["wait", "follow"].into_iter().find(|word| is_word(&parser.peek_token_ref().token, word));
    if let Some(word) = next(parser) {
        parser.advance_token();
        out.extend(label(Token::Comma, word));
        if word == "wait" {
            copy_expr(parser, out)?;
        }
    }
    if next(parser).is_some() {
        return Err(SqlState::SYNTAX_ERROR.error("a read takes one WAIT or one FOLLOW"));
    }
    out.push(TokenWithSpan::wrap(Token::RParen));
    Ok(())
}
