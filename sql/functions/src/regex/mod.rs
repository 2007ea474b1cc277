//! Postgres's regular expressions. `syntax` reads one, and `matcher` finds the match and the groups that Postgres
//! would. Back references and lookaround are refused.

mod class;
mod matcher;
mod syntax;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use millrace_types::tuple::check_size;
use millrace_types::{Result, SqlState};

use self::matcher::Regex;
use self::syntax::Flags;
use crate::formatting::invalid;
use crate::like::{on_strings, similar_to_regex};
use crate::{Array, Call, Library, Raw};

const CACHED_PER_THREAD: usize = 16;

thread_local! {
    /// The one used last comes first.
    static CACHE: RefCell<Vec<(String, Flags, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
}

fn compile(pattern: &str, flags: Flags) -> Result<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        match cache.iter().position(|entry| entry.0 == pattern && entry.1 == flags) {
            Some(place) => cache[..=place].rotate_right(1),
            None => cache.insert(0, (pattern.into(), flags, Rc::new(Regex::new(pattern, flags)?))),
        }
        cache.truncate(CACHED_PER_THREAD);
        Ok(cache[0].2.clone())
    })
}

pub fn add(library: &mut Library) {
    let test = |letters: &'static str, wanted: bool| {
        move |call: &Call<'_>| Ok(Search::new(call, letters, false)?.is_match() == wanted)
    };
    library.add_each(on_strings!("~"), test("", true));
    library.add_each(on_strings!("!~"), test("", false));
    library.add_each(on_strings!("~*"), test("i", true));
    library.add_each(on_strings!("!~*"), test("i", false));
    library.add("regexp_like(text, text, text = '') -> bool", |c| Ok(Search::new(c, c.text(2)?, false)?.is_match()));
    library.add("substring(text, text) -> text", |call| substring(call.text(0)?, call.text(1)?));
    library.add("substring(text, text, text) -> text", |call| {
        substring(call.text(0)?, &similar_to_regex(call.text(1)?, call.text(2)?)?)
    });
    library.add("regexp_match(text, text, text = '') -> text[]", |call| {
        let search = Search::new(call, call.text(2)?, false)?;
        search.matches(1).next().map(|found| search.captured(found)).transpose()
    });
    library.add("regexp_matches(text, text, text = '') -> setof text[]", |call| {
        let search = Search::new(call, call.text(2)?, true)?;
        let most = if call.text(2)?.contains('g') { usize::MAX } else { 1 };
        Array(search.matches(1).take(most).map(|found| search.captured(found))).encoded(call)
    });
    library.add("regexp_count(text, text, int4 = 1, text = '') -> int4", |call| {
        let start = at_least(call, 2, "start", 1)?;
        Ok(Search::new(call, call.text(3)?, false)?.matches(start).count())
    });
    library.add("regexp_instr(text, text, int4 = 1, int4 = 1, int4 = 0, text = '', int4 = 0) -> int4", |call| {
        let ends = match call.int(4)? {
            option @ (0 | 1) => option == 1,
            option => return Err(invalid(format!("invalid value for parameter \"endoption\": {option}"))),
        };
        let text = call.units(0)?;
        Ok(chosen(call, 5)?.map_or(0, |part| text.before(if ends { part.end } else { part.start }) + 1))
    });
    library.add("regexp_substr(text, text, int4 = 1, int4 = 1, text = '', int4 = 0) -> text", |call| {
        let text = call.text(0)?;
        Ok(chosen(call, 4)?.map(|part| text[part].to_owned()))
    });
    library.add("regexp_replace(text, text, text, text = '') -> text", |call| {
        replace(call, call.text(3)?, 1, usize::from(!call.text(3)?.contains('g')))
    });
    library.add("regexp_replace(text, text, text, int4, int4 = 1, text = '') -> text", |call| {
        replace(call, call.text(5)?, at_least(call, 3, "start", 1)?, at_least(call, 4, "n", 0)?)
    });
    library.add_each(
        &[
            "regexp_split_to_array(text, text, text = '') -> text[]",
            "regexp_split_to_table(text, text, text = '') -> setof text",
        ],
        split,
    );
}

fn at_least(call: &Call<'_>, index: usize, name: &str, least: i64) -> Result<usize> {
    match call.int(index)? {
        value if value < least => Err(invalid(format!("invalid value for parameter \"{name}\": {value}"))),
        value => Ok(value as usize),
    }
}

struct Search<'a> {
    text: &'a str,
    regex: Rc<Regex>,
}

impl<'a> Search<'a> {
    /// In the first argument, for the second.
    fn new(call: &Call<'a>, letters: &str, takes_global: bool) -> Result<Self> {
        let mut flags = Flags::default();
        for letter in letters.chars().filter(|letter| !takes_global || *letter != 'g') {
            flags.set(letter, SqlState::INVALID_PARAMETER_VALUE)?;
        }
        Ok(Self { text: call.text(0)?, regex: compile(call.text(1)?, flags)? })
    }

    fn is_match(&self) -> bool {
        self.regex.is_match(self.text)
    }

    /// From a character on, counted from 1. An empty match may follow right after another.
    fn matches(&self, start: usize) -> impl Iterator<Item = Range<usize>> {
        let mut next = self.text.char_indices().map(|(at, _)| at).chain([self.text.len()]).nth(start - 1);
        std::iter::from_fn(move || {
            let found = self.regex.find(self.text, next?)?;
            let following = self.text[found.end..].chars().next();
            next = if found.is_empty() { following.map(|c| found.end + c.len_utf8()) } else { Some(found.end) };
            Some(found)
        })
    }

    /// The groups, or the whole match if the pattern has none.
    fn parts(&self, found: Range<usize>) -> Result<Vec<Option<Range<usize>>>> {
        let groups = self.regex.groups(self.text, found.clone())?;
        Ok(if groups.is_empty() { vec![Some(found)] } else { groups })
    }

    fn captured(&self, found: Range<usize>) -> Result<Array<Vec<Option<String>>>> {
        let parts = self.parts(found)?;
        check_size(parts.iter().flatten().map(Range::len).sum())?;
        Ok(Array(parts.into_iter().map(|part| Some(self.text[part?].to_owned())).collect()))
    }
}

fn substring(text: &str, pattern: &str) -> Result<Option<String>> {
    let search = Search { text, regex: compile(pattern, Flags::default())? };
    let Some(found) = search.matches(1).next() else { return Ok(None) };
    Ok(search.parts(found)?.swap_remove(0).map(|part| text[part].to_owned()))
}

/// The part that a start, the number of a match, flags and the number of a group choose. The last two are at `flags`.
fn chosen(call: &Call<'_>, flags: usize) -> Result<Option<Range<usize>>> {
    let (start, number) = (at_least(call, 2, "start", 1)?, at_least(call, 3, "n", 1)?);
    let (group, search) = (at_least(call, flags + 1, "subexpr", 0)?, Search::new(call, call.text(flags)?, false)?);
    match search.matches(start).nth(number - 1) {
        Some(found) if group > 0 => Ok(search.parts(found)?.into_iter().nth(group - 1).flatten()),
        found => Ok(found),
    }
}

/// Replaces the match with this number, or every match for 0.
fn replace(call: &Call<'_>, letters: &str, start: usize, number: usize) -> Result<String> {
    let (search, template) = (Search::new(call, letters, true)?, call.text(2)?);
    let (text, mut out, mut copied) = (search.text, String::new(), 0);
    for found in search.matches(start).skip(number.saturating_sub(1)).take(if number == 0 { usize::MAX } else { 1 }) {
        out += &text[copied..found.start];
        copied = found.end;
        let groups = if template.contains('\\') { search.regex.groups(text, found.clone())? } else { Vec::new() };
        let mut chars = template.chars().peekable();
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => out.push(c),
                Some('&') => out += &text[found.clone()],
                Some(digit) => out += &text[groups.get(digit as usize - 0x31).cloned().flatten().unwrap_or(0..0)],
            }
            check_size(out.len())?;
        }
    }
    Ok(out + &text[copied..])
}

/// An empty match at either end, or right after another match, does not split.
fn split(call: &Call<'_>) -> Result<Raw> {
    let search = Search::new(call, call.text(2)?, false)?;
    let (text, mut last_end, mut start) = (search.text, 0, 0);
    let cuts =
        search.matches(1).filter(|cut| cut.end > std::mem::replace(&mut last_end, cut.end) && cut.start < text.len());
    let end = std::iter::once(text.len()..text.len());
    Array(cuts.chain(end).map(|cut| &text[std::mem::replace(&mut start, cut.end)..cut.start])).encoded(call)
}
