//! Matching by Postgres's rules, which are not Perl's. Of the matches that start first it takes the longest, or the
//! shortest if the pattern's first preference is for that. Then each part, from the left, takes as much or as little of
//! that match as still lets the rest fit.
//!
//! `regex-automata` finds where a match starts. To learn every place where a part can end, its NFA is walked here.

use std::cell::OnceCell;
use std::ops::Range;

use millrace_types::Result;
use millrace_types::tuple::check_size;
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, Repetition};

use super::syntax::{self, Flags, invalid};

const MAX_NFA_BYTES: usize = 16 << 20;

type Groups = Vec<Option<Range<usize>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Greed {
    Longest,
    Shortest,
}

/// A part of a pattern, which is divided further only as far as it holds groups.
pub struct Node {
    hir: Hir,
    shape: Shape,
    greed: Option<Greed>,
    /// Something in it has the other greed.
    is_mixed: bool,
    /// Forward and backward.
    machines: [OnceCell<Result<NFA>>; 2],
}

enum Shape {
    Plain,
    Group(usize, Box<Node>),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    /// From zero times up to this many.
    Repeat(Box<Node>, Option<u32>),
}

impl Node {
    pub fn plain(hir: Hir) -> Self {
        Self { hir, shape: Shape::Plain, greed: None, is_mixed: false, machines: Default::default() }
    }

    fn has_groups(&self) -> bool {
        !matches!(self.shape, Shape::Plain)
    }

    fn of(hir: Hir, greed: Option<Greed>, parts: Vec<Self>, shape: impl FnOnce(Vec<Self>) -> Shape) -> Self {
        let greed = greed.or(parts.iter().find_map(|part| part.greed));
        let is_mixed = parts.iter().any(|part| part.is_mixed || part.greed.is_some() && part.greed != greed);
        let shape = if parts.iter().any(Self::has_groups) { shape(parts) } else { Shape::Plain };
        Self { shape, greed, is_mixed, ..Self::plain(hir) }
    }

    fn concat(parts: Vec<Self>) -> Self {
        Self::of(Hir::concat(parts.iter().map(|part| part.hir.clone()).collect()), None, parts, Shape::Sequence)
    }

    /// Neighbours with no groups and no conflict of greed count as one part.
    pub fn sequence(items: Vec<Self>) -> Self {
        let (mut parts, mut run, mut greed) = (Vec::new(), Vec::new(), None);
        for item in items {
            if item.has_groups() || item.is_mixed || greed.zip(item.greed).is_some_and(|(a, b)| a != b) {
                parts.extend((!run.is_empty()).then(|| Self::concat(std::mem::take(&mut run))));
                parts.push(item);
                greed = None;
            } else {
                greed = greed.or(item.greed);
                run.push(item);
            }
        }
        parts.extend((!run.is_empty()).then(|| Self::concat(run)));
        if parts.len() == 1 { parts.remove(0) } else { Self::concat(parts) }
    }

    pub fn choice(mut branches: Vec<Self>) -> Self {
        if branches.len() == 1 {
            return branches.remove(0);
        }
        let hir = Hir::alternation(branches.iter().map(|branch| branch.hir.clone()).collect());
        Self::of(hir, Some(Greed::Longest), branches, Shape::Choice)
    }

    pub fn group(self, index: usize) -> Self {
        let (hir, greed, is_mixed) = (self.hir.clone(), self.greed, self.is_mixed);
        Self { shape: Shape::Group(index, self.into()), greed, is_mixed, ..Self::plain(hir) }
    }

    /// Groups hold what the last round matched.
    pub fn repeat(self, least: u32, most: Option<u32>, greed: Option<Greed>) -> Self {
        let times = |min, max| Hir::repetition(Repetition { min, max, greedy: true, sub: self.hir.clone().into() });
        let (hir, greed) = (times(least, most), greed.or(self.greed));
        match (least, most) {
            (_, Some(0)) => Self::plain(Hir::empty()),
            (0, _) => Self::of(hir, greed, vec![self], |mut only| Shape::Repeat(only.remove(0).into(), most)),
            _ => {
                let earlier = Self { greed, ..Self::plain(times(least - 1, most.map(|most| most - 1))) };
                Self::of(hir, greed, vec![earlier, self], Shape::Sequence)
            }
        }
    }

    fn machine(&self, is_backward: bool) -> Result<&NFA> {
        let build = || {
            let config = NFA::config().which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_NFA_BYTES));
            thompson::Compiler::new().configure(config.reverse(is_backward)).build_from_hir(&self.hir).map_err(invalid)
        };
        self.machines[usize::from(is_backward)].get_or_init(build).as_ref().map_err(Clone::clone)
    }

    /// The last or the first of the places where it can end that `fits` accepts.
    fn end(&self, text: &str, span: Range<usize>, fits: impl Fn(usize) -> bool) -> Result<Option<usize>> {
        let mut best = None;
        walk(self.machine(false)?, text, span, &[true], |at| {
            best = if fits(at) { Some(at) } else { best };
            best.is_none() || self.greed != Some(Greed::Shortest)
        });
        Ok(best)
    }

    /// Where it can start so as to end at one of `ends`. Both are indexed by distance from the span's end.
    fn starts(&self, text: &str, span: &Range<usize>, ends: &[bool]) -> Result<Vec<bool>> {
        let mut starts = vec![false; span.len() + 1];
        walk(self.machine(true)?, text, span.clone(), ends, |at| {
            starts[span.end - at] = true;
            true
        });
        Ok(starts)
    }

    /// Shares out a span that it is known to match.
    fn assign(&self, text: &str, span: Range<usize>, groups: &mut Groups) -> Result<()> {
        let (mut start, end) = (span.start, span.end);
        let is_in = |set: &[bool], at: usize| set.get(end - at) == Some(&true);
        match &self.shape {
            Shape::Plain => {}
            Shape::Group(index, inner) => {
                groups[*index] = Some(span.clone());
                inner.assign(text, span, groups)?;
            }
            Shape::Choice(branches) => {
                for branch in branches {
                    if branch.end(text, span.clone(), |at| at == end)?.is_some() {
                        return branch.assign(text, span, groups);
                    }
                }
            }
            Shape::Sequence(parts) => {
                check_size(parts.len() * span.len())?;
                let mut ends = vec![vec![true]];
                for (index, part) in parts[1..].iter().rev().enumerate() {
                    ends.push(part.starts(text, &span, &ends[index])?);
                }
                for (part, ends) in parts.iter().zip(ends.iter().rev()) {
                    let middle = part.end(text, start..end, |at| is_in(ends, at))?.unwrap_or(end);
                    part.assign(text, start..middle, groups)?;
                    start = middle;
                }
            }
            Shape::Repeat(inner, _) if span.is_empty() => {
                if inner.greed != Some(Greed::Shortest) && inner.end(text, span.clone(), |_| true)?.is_some() {
                    inner.assign(text, span, groups)?;
                }
            }
            Shape::Repeat(inner, most) => {
                // Where a round may end, by how many more are allowed after it.
                let mut ends = vec![if most.is_some() { vec![true] } else { self.starts(text, &span, &[true])? }];
                for index in 0..most.map_or(0, |most| most as usize - 1) {
                    check_size(index * span.len())?;
                    ends.push(inner.starts(text, &span, &ends[index])?);
                    ends[index + 1][0] = true;
                }
                for ends in ends.iter().rev().cycle() {
                    match inner.end(text, start..end, |at| at > start && is_in(ends, at))? {
                        Some(middle) if middle < end => start = middle,
                        _ => break,
                    }
                }
                inner.assign(text, start..end, groups)?;
            }
        }
        Ok(())
    }
}

/// Runs a machine over a span in its own direction, starting it at each distance that is marked in `starts`. Tells
/// `reach` of each place where it matches, for as long as that returns true.
fn walk(nfa: &NFA, text: &str, span: Range<usize>, starts: &[bool], mut reach: impl FnMut(usize) -> bool) {
    let (bytes, is_backward) = (text.as_bytes(), nfa.is_reverse());
    let (mut seen_at, mut current, mut next) = (vec![usize::MAX; nfa.states().len()], Vec::new(), Vec::new());
    for distance in 0..=span.len() {
        let at = if is_backward { span.end - distance } else { span.start + distance };
        let byte = bytes.get(at.wrapping_sub(is_backward.into())).copied().unwrap_or(0);
        match starts.get(distance) {
            Some(true) => current.push(nfa.start_anchored()),
            None if current.is_empty() => return,
            _ => {}
        }
        while let Some(id) = current.pop() {
            if std::mem::replace(&mut seen_at[id.as_usize()], distance) == distance {
                continue;
            }
            match nfa.state(id) {
                State::ByteRange { trans } => next.extend(trans.matches_byte(byte).then_some(trans.next)),
                State::Sparse(transitions) => next.extend(transitions.matches_byte(byte)),
                State::Dense(transitions) => next.extend(transitions.matches_byte(byte)),
                State::Look { look, next } => {
                    let look = if is_backward { look.reversed() } else { *look };
                    current.extend(nfa.look_matcher().matches(look, bytes, at).then_some(*next));
                }
                State::Union { alternates } => current.extend(alternates),
                State::BinaryUnion { alt1, alt2 } => current.extend([alt1, alt2]),
                State::Capture { next, .. } => current.push(*next),
                State::Match { .. } if !reach(at) => return,
                State::Match { .. } | State::Fail => {}
            }
        }
        std::mem::swap(&mut current, &mut next);
    }
}

pub struct Regex {
    finder: meta::Regex,
    tree: Node,
    group_count: usize,
}

impl Regex {
    pub fn new(pattern: &str, flags: Flags) -> Result<Self> {
        let (tree, group_count) = syntax::parse(pattern, flags)?;
        let finder = meta::Builder::new().build_from_hir(&tree.hir).map_err(invalid)?;
        tree.machine(false)?;
        Ok(Self { finder, tree, group_count })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.finder.is_match(text)
    }

    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let found = self.finder.find(Input::new(text).range(from..))?.range();
        let lengths = self.tree.hir.properties();
        if lengths.minimum_len().is_some() && lengths.minimum_len() == lengths.maximum_len() {
            return Some(found);
        }
        Some(found.start..self.tree.end(text, found.start..text.len(), |_| true).ok()??)
    }

    pub fn groups(&self, text: &str, found: Range<usize>) -> Result<Groups> {
        let mut groups = vec![None; self.group_count];
        self.tree.assign(text, found, &mut groups).map(|()| groups)
    }
}
