//! Reading Postgres's "advanced" regular expressions.

use millrace_types::{Error, Result, SqlState};
use regex_syntax::hir::{Class, ClassUnicode, Hir, Look};

use super::class;
use super::matcher::{Greed, Node};

const MAX_DEPTH: usize = 100;
const MAX_BOUND: u32 = 255;
/// Of ranges of characters in the whole pattern. A literal is one, and `\w` several hundred.
const MAX_RANGES: usize = 200_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flags {
    ignores_case: bool,
    /// `.` and `[^…]` do not match a newline.
    stops_at_newline: bool,
    anchors_at_newline: bool,
    is_expanded: bool,
    is_literal: bool,
}

impl Flags {
    pub fn set(&mut self, letter: char, if_unknown: SqlState) -> Result<()> {
        match letter {
            'c' | 'i' => self.ignores_case = letter == 'i',
            't' | 'x' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'm' | 'n' | 'p' | 's' | 'w' => {
                (self.stops_at_newline, self.anchors_at_newline) = ("mnp".contains(letter), "mnw".contains(letter));
            }
            'b' | 'e' => return Err(unsupported("the basic or extended syntax")),
            _ => return Err(if_unknown.error(format!("invalid regular expression option: \"{letter}\""))),
        }
        Ok(())
    }
}

pub fn invalid(why: impl std::fmt::Display) -> Error {
    SqlState::INVALID_REGULAR_EXPRESSION.error(format!("invalid regular expression: {why}"))
}

fn unsupported(what: &str) -> Error {
    Error::unsupported(format!("{what} in a regular expression"), "Write the pattern without it, or use several.")
}

/// Gives the tree, and how many groups it has.
pub fn parse(pattern: &str, flags: Flags) -> Result<(Node, usize)> {
    let mut parser = Parser { rest: pattern, flags, groups: 0, ranges: 0 };
    parser.options()?;
    let tree = parser.choice(0)?;
    if parser.rest.is_empty() { Ok((tree, parser.groups)) } else { Err(invalid("parentheses () not balanced")) }
}

/// At least, at most, and the greed if it has one of its own.
type Quantifier = (u32, Option<u32>, Option<Greed>);

enum Item {
    Char(char),
    Set(ClassUnicode),
    Constraint(Look),
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    groups: usize,
    ranges: usize,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    fn number(&mut self, radix: u32, least_digits: usize, most_digits: usize) -> Option<u32> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count());
        u32::from_str_radix(digits, radix).ok().filter(|_| digits.len() >= least_digits)
    }

    fn options(&mut self) -> Result<()> {
        if self.flags.is_literal
            && (self.flags.is_expanded || self.flags.stops_at_newline || self.flags.anchors_at_newline)
        {
            return Err(invalid("invalid argument to regex function"));
        }
        if self.flags.is_literal || self.eat("***=") {
            self.flags.is_literal = true;
            return Ok(());
        }
        self.eat("***:");
        if let Some(rest) = self.rest.strip_prefix("(?").filter(|rest| rest.starts_with(char::is_alphabetic)) {
            let letters;
            (letters, self.rest) = rest.split_once(')').ok_or_else(|| invalid("invalid embedded option"))?;
            letters.chars().try_for_each(|letter| self.flags.set(letter, SqlState::INVALID_REGULAR_EXPRESSION))?;
        }
        Ok(())
    }

    fn skip_comments(&mut self) {
        while !self.flags.is_literal {
            if self.flags.is_expanded {
                self.rest = self.rest.trim_start();
            }
            let end = match () {
                () if self.eat("(?#") => ')',
                () if self.flags.is_expanded && self.eat("#") => '\n',
                () => return,
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn choice(&mut self, depth: usize) -> Result<Node> {
        let mut branches = Vec::new();
        loop {
            let mut items = Vec::new();
            self.skip_comments();
            while !self.rest.is_empty() && (self.flags.is_literal || !self.rest.starts_with(['|', ')'])) {
                items.push(self.piece(depth)?);
                self.skip_comments();
            }
            branches.push(Node::sequence(items));
            if !self.eat("|") {
                return Ok(Node::choice(branches));
            }
        }
    }

    fn piece(&mut self, depth: usize) -> Result<Node> {
        if depth > MAX_DEPTH || self.ranges > MAX_RANGES {
            return Err(invalid("regular expression is too complex"));
        }
        if self.quantifier()?.is_some() {
            return Err(invalid("quantifier operand invalid"));
        }
        self.ranges += 1;
        let atom = if !self.flags.is_literal && self.eat("(") {
            self.group(depth)?
        } else {
            let set = match self.item()? {
                Item::Constraint(look) => return Ok(Node::plain(Hir::look(look))),
                Item::Char(c) => class::range(c, c, self.flags.ignores_case),
                Item::Set(set) => set,
            };
            self.ranges += set.ranges().len();
            Node::plain(Hir::class(Class::Unicode(set)))
        };
        self.skip_comments();
        Ok(match self.quantifier()? {
            Some((least, most, greed)) => atom.repeat(least, most, greed),
            None => atom,
        })
    }

    fn group(&mut self, depth: usize) -> Result<Node> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|opening| self.eat(opening)) {
            return Err(unsupported("lookahead or lookbehind"));
        }
        let (index, captures) = (self.groups, !self.eat("?:"));
        self.groups += usize::from(captures);
        let inner = self.choice(depth + 1)?;
        if !self.eat(")") {
            return Err(invalid("parentheses () not balanced"));
        }
        Ok(if captures { inner.group(index) } else { inner })
    }

    fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        let is_bound = self.rest.strip_prefix('{').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let (least, most, is_range) = match () {
            () if self.flags.is_literal => return Ok(None),
            () if self.eat("*") => (0, None, true),
            () if self.eat("+") => (1, None, true),
            () if self.eat("?") => (0, Some(1), true),
            () if is_bound && self.eat("{") => {
                let (least, is_range) = (self.number(10, 1, 9).unwrap_or(0), self.eat(","));
                (least, if is_range { self.number(10, 1, 9) } else { Some(least) }, is_range)
            }
            () => return Ok(None),
        };
        if is_bound && !(self.eat("}") && (least..=MAX_BOUND).contains(&most.unwrap_or(least))) {
            return Err(invalid("invalid repetition count(s)"));
        }
        let greed = if self.eat("?") { Greed::Shortest } else { Greed::Longest };
        Ok(Some((least, most, is_range.then_some(greed))))
    }

    fn item(&mut self) -> Result<Item> {
        let by_lines = self.flags.anchors_at_newline;
        Ok(match self.next().unwrap_or_default() {
            c if self.flags.is_literal => Item::Char(c),
            '^' => Item::Constraint(if by_lines { Look::StartLF } else { Look::Start }),
            '$' => Item::Constraint(if by_lines { Look::EndLF } else { Look::End }),
            '.' => self.all_but(ClassUnicode::empty()),
            '[' if self.eat("[:<:]]") => Item::Constraint(Look::WordStartUnicode),
            '[' if self.eat("[:>:]]") => Item::Constraint(Look::WordEndUnicode),
            '[' => self.bracket()?,
            '\\' => self.escape()?,
            c => Item::Char(c),
        })
    }

    fn all_but(&self, mut set: ClassUnicode) -> Item {
        if self.flags.stops_at_newline {
            set.union(&class::range('\n', '\n', false));
        }
        set.negate();
        Item::Set(set)
    }

    fn named_class(&self, name: &str) -> Result<ClassUnicode> {
        class::named(name, self.flags.ignores_case).ok_or_else(|| invalid("invalid character class"))
    }

    fn escape(&mut self) -> Result<Item> {
        let (bad, start) = (|| invalid("invalid escape \\ sequence"), self.rest);
        let code = match self.next().ok_or_else(bad)? {
            letter @ ('d' | 's' | 'w' | 'D' | 'S' | 'W') => {
                let name =
                    ["digit", "space", "word"].into_iter().find(|name| name.starts_with(letter.to_ascii_lowercase()));
                let mut set = self.named_class(name.unwrap_or_default())?;
                if letter.is_uppercase() {
                    set.negate();
                }
                return Ok(Item::Set(set));
            }
            'A' => return Ok(Item::Constraint(Look::Start)),
            'Z' => return Ok(Item::Constraint(Look::End)),
            'm' => return Ok(Item::Constraint(Look::WordStartUnicode)),
            'M' => return Ok(Item::Constraint(Look::WordEndUnicode)),
            'y' => return Ok(Item::Constraint(Look::WordUnicode)),
            'Y' => return Ok(Item::Constraint(Look::WordUnicodeNegate)),
            letter if let Some(place) = "abtnvfr".find(letter) => Some(7 + place as u32),
            'e' => Some(0x1B),
            'B' => Some('\\'.into()),
            'c' => self.next().map(|c| u32::from(c) & 0x1F),
            'u' => self.number(16, 4, 4),
            'U' => self.number(16, 8, 8),
            'x' => self.number(16, 1, 255),
            digit @ '0'..='9' => {
                self.rest = start;
                let number = self.number(10, 1, 9).unwrap_or(0) as usize;
                if digit != '0' && number <= self.groups {
                    return Err(unsupported("a back reference"));
                }
                self.rest = start;
                let digits = if digit > '3' { 2 } else { 3 };
                self.number(8, 1, digits).filter(|_| digit == '0' || number > 9)
            }
            c => (!c.is_ascii_alphabetic()).then_some(c.into()),
        };
        let code = code.filter(|code| *code < i32::MAX as u32).ok_or_else(bad)?;
        Ok(char::from_u32(code).map_or(Item::Set(ClassUnicode::empty()), Item::Char))
    }

    fn bracket(&mut self) -> Result<Item> {
        let (is_negated, mut set, start) = (self.eat("^"), ClassUnicode::empty(), self.rest.len());
        let is_at_dash = |parser: &Self| parser.rest.starts_with('-') && !parser.rest.starts_with("-]");
        while self.rest.len() == start || !self.eat("]") {
            let (is_stray_dash, first) = (self.rest.len() < start && is_at_dash(self), self.member()?);
            let last = (is_at_dash(self) && self.eat("-")).then(|| self.member()).transpose()?;
            set.union(&match (first, last) {
                (Item::Set(set), None) => set,
                (Item::Char(c), None) if !is_stray_dash => class::range(c, c, self.flags.ignores_case),
                (Item::Char(first), Some(Item::Char(last))) if first <= last && !is_stray_dash => {
                    class::range(first, last, self.flags.ignores_case)
                }
                _ => return Err(invalid("invalid character range")),
            });
        }
        Ok(if is_negated { self.all_but(set) } else { Item::Set(set) })
    }

    fn member(&mut self) -> Result<Item> {
        let unclosed = || invalid("brackets [] not balanced");
        if let Some((_, closing)) = [("[:", ":]"), ("[.", ".]"), ("[=", "=]")].into_iter().find(|it| self.eat(it.0)) {
            let name;
            (name, self.rest) = self.rest.split_once(closing).ok_or_else(unclosed)?;
            return match closing {
                ":]" => self.named_class(name).map(Item::Set),
                _ => name.parse().map(Item::Char).map_err(|_| unsupported("a named collating element")),
            };
        }
        match self.next().ok_or_else(unclosed)? {
            '\\' => self.escape(),
            c => Ok(Item::Char(c)),
        }
    }
}
