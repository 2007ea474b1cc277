//! The limit on nesting. Trees are walked, cloned and dropped by recursion, so a deep one must never be built.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use millrace_types::{Error, Result};

/// `1 + 1 + …` nests with no bracket. A run of tokens this many times the limit still makes a tree that is safe to
/// measure and drop.
const TOKENS_PER_LEVEL: usize = 32;

#[derive(Clone, Copy, Default)]
struct Level {
    /// Tokens since the last comma, with the longest run inside each bracket among them.
    run: usize,
    longest: usize,
}

/// Refuses what is surely too deep, and says whether the tree must still be measured.
pub fn check_tokens(tokens: &[TokenWithSpan], max_nesting: usize) -> Result<bool> {
    let (mut outer, mut level) = (Vec::new(), Level::default());
    let (mut longest, mut combinations) = (0, 0);
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => outer.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.run = level.run.max(inner.longest) + 1;
            }
            Token::Comma => level.run = 0,
            Token::SemiColon => (level.run, combinations) = (0, 0),
            Token::Word(word)
                if matches!(
                    word.keyword,
                    Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS | Keyword::JOIN
                ) =>
            {
                combinations += 1;
            }
            _ => level.run += 1,
        }
        level.longest = level.longest.max(level.run);
        longest = longest.max(level.run);
        if outer.len().max(combinations) > max_nesting || level.run > max_nesting * TOKENS_PER_LEVEL {
            return Err(Error::too_deep("the statement", max_nesting));
        }
    }
    Ok(longest > max_nesting / 4)
}

pub fn check_tree(tree: &impl Visit, max_nesting: usize) -> Result<()> {
    match tree.visit(&mut Depth { left: max_nesting + 2 }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => Err(Error::too_deep("an expression", max_nesting)),
    }
}

/// Starts two above the limit, for the query around an expression and the leaf inside it.
struct Depth {
    left: usize,
}

impl Depth {
    fn step(&mut self, change: isize) -> ControlFlow<()> {
        self.left.checked_add_signed(change).map_or(ControlFlow::Break(()), |left| {
            self.left = left;
            ControlFlow::Continue(())
        })
    }
}

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.step(-1)
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.step(1)
    }

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.step(-1)
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.step(1)
    }
}
