//! Locking clauses: the spellings that sqlparser lacks, and finding them in subqueries.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Query, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parser::is_word;
use super::{Statement, normalize};

fn starts_with(tokens: &[TokenWithSpan], words: &[&str]) -> bool {
    tokens.len() >= words.len() && tokens.iter().zip(words).all(|(token, word)| is_word(&token.token, word))
}

/// Drops `NO KEY` and `KEY`, which matter only beside foreign keys, and moves a clause from before LIMIT to after it.
/// Returns whether there is any clause.
pub fn rewrite(tokens: &mut Vec<TokenWithSpan>) -> bool {
    let (mut at, mut is_any) = (0, false);
    while let Some(found) = tokens.iter().skip(at).position(|token| is_word(&token.token, "for")) {
        at += found + 1;
        for words in [&["no", "key", "update"][..], &["key", "share"]] {
            if starts_with(&tokens[at..], words) {
                tokens.drain(at..at + words.len() - 1);
            }
        }
        if !starts_with(&tokens[at..], &["update"]) && !starts_with(&tokens[at..], &["share"]) {
            continue;
        }
        is_any = true;
        let is_limit = |token: &Token| ["limit", "offset", "fetch"].iter().any(|word| is_word(token, word));
        let is_inside = |token: &&TokenWithSpan| matches!(token.token, Token::Word(_)) && !is_limit(&token.token);
        let length = 1 + tokens[at..].iter().take(6).take_while(is_inside).count();
        if tokens.get(at - 1 + length).is_some_and(|next| is_limit(&next.token)) {
            let mut depth = 0;
            let end = tokens[at..].iter().position(|token| {
                depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
                depth < 0 || token.token == Token::SemiColon
            });
            let end = end.map_or(tokens.len(), |end| at + end);
            tokens[at - 1..end].rotate_left(length);
            at = end;
        }
    }
    is_any
}

struct Subqueries<F>(F);

impl<F: FnMut(&mut Query)> VisitorMut for Subqueries<F> {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.0(query);
        ControlFlow::Continue(())
    }
}

impl Statement {
    /// Visits every query in a SELECT, INSERT, UPDATE or DELETE, the inner ones first. A SELECT's own locking clause is
    /// out of sight meanwhile.
    pub fn visit_queries(&mut self, visit: impl FnMut(&mut Query)) {
        let visitor = &mut Subqueries(visit);
        let _ = match self {
            Self::Query(query) => {
                let (own, flow) = (std::mem::take(&mut query.locks), query.visit(visitor));
                query.locks = own;
                flow
            }
            Self::Insert(insert) => insert.source.visit(visitor),
            Self::Modify(modify) => {
                let _ = (modify.with.visit(visitor), modify.others.visit(visitor), modify.condition.visit(visitor));
                modify.assignments.iter_mut().try_for_each(|(_, value)| value.visit(visitor))
            }
            _ => ControlFlow::Continue(()),
        };
    }

    /// The names that any WITH in it defines.
    pub fn common_tables(&mut self) -> Vec<String> {
        let own = if let Self::Modify(modify) = self { modify.with.clone() } else { None };
        let mut tables =
            own.map_or(Vec::new(), |with| with.cte_tables.into_iter().map(|table| table.alias.name).collect());
        self.visit_queries(|query| {
            tables.extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.clone()))
        });
        tables.iter().map(normalize).collect()
    }

    pub(super) fn noting_locking_subqueries(mut self) -> Self {
        let mut has_any = false;
        self.visit_queries(|query| has_any |= !query.locks.is_empty());
        if has_any { Self::WithLockingSubqueries(Box::new(self)) } else { self }
    }
}
