//! Schemas, views, sequences, indexes and comments.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result, SqlState};

use super::Name;
use super::definition::*;
use super::parser::{Parser, qualified};

impl Parser<'_> {
    pub fn schema(&mut self) -> Result<(Name, Creation)> {
        let name = (!self.sees("authorization")).then(|| self.identifier()).transpose()?;
        let owner = self.eat("authorization").then(|| self.role()).transpose()?;
        if self.sees_any("create grant") {
            return Err(Error::unsupported("a statement inside CREATE SCHEMA", "Run it afterwards."));
        }
        Ok((Name { schema: None, name: name.unwrap_or_default() }, Creation::Schema { owner }))
    }

    pub fn view(&mut self, replaces: bool) -> Result<Creation> {
        let columns = self.optional_list(Self::identifier)?;
        let options = if self.eat("with") { self.topic_options(true)? } else { Vec::new() };
        self.expect("as")?;
        let sql = self.text_of(Self::query)?;
        if self.sees("with") {
            return Err(Error::unsupported("CHECK OPTION", "Leave the clause out."));
        }
        Ok(Creation::View { replaces, columns, options, sql })
    }

    pub fn generated(&mut self) -> Result<Generated> {
        if self.eat("always") {
            Ok(Generated::Always)
        } else {
            self.expect("by default").map(|()| Generated::ByDefault)
        }
    }

    /// What follows GENERATED.
    pub fn identity(&mut self) -> Result<Counted> {
        let identity = Some(self.generated()?);
        self.expect("as")?;
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("a generated column", "Compute it in a view."));
        }
        self.expect("identity")?;
        Ok(Counted { identity, options: self.optional_list(Self::sequence_options)?.concat() })
    }

    fn bigint(&mut self, filler: &str) -> Result<i64> {
        _ = self.eat(filler) | self.eat_token(Token::Plus);
        if !matches!(self.peek(), Token::Minus | Token::Number(..)) {
            return Err(self.unexpected());
        }
        let (text, mut bytes) = (self.value()?, Vec::new());
        millrace_types::parse_text(millrace_types::Scalar::Int8.into(), &text, &Default::default(), &mut bytes)?;
        millrace_types::integer(&bytes)
    }

    pub fn sequence_options(&mut self) -> Result<Vec<SequenceOption>> {
        const WORDS: [&str; 14] = [
            "as",
            "start",
            "restart",
            "increment",
            "minvalue",
            "maxvalue",
            "no minvalue",
            "no maxvalue",
            "cache",
            "cycle",
            "no cycle",
            "owned by none",
            "owned by",
            "sequence name",
        ];
        let mut options = Vec::new();
        while let Some(words) = self.eat_any(&WORDS) {
            let has_number = self.sees("with") || matches!(self.peek(), Token::Minus | Token::Number(..));
            let option = match words {
                "as" => SequenceOption::As(self.data_type()?),
                "start" => SequenceOption::Start(self.bigint("with")?),
                "restart" => SequenceOption::Restart(has_number.then(|| self.bigint("with")).transpose()?),
                "increment" => SequenceOption::Increment(self.bigint("by")?),
                "minvalue" => SequenceOption::Min(Some(self.bigint("")?)),
                "maxvalue" => SequenceOption::Max(Some(self.bigint("")?)),
                "no minvalue" => SequenceOption::Min(None),
                "no maxvalue" => SequenceOption::Max(None),
                "cache" => SequenceOption::Cache(self.bigint("")?),
                "cycle" | "no cycle" => SequenceOption::Cycle(words == "cycle"),
                "owned by none" => SequenceOption::OwnedBy(None),
                "owned by" => SequenceOption::OwnedBy(Some(self.column_name()?)),
                _ => SequenceOption::Name(self.name()?),
            };
            if options.iter().any(|earlier| std::mem::discriminant(earlier) == std::mem::discriminant(&option)) {
                return Err(SqlState::SYNTAX_ERROR.error("conflicting or redundant options"));
            }
            options.push(option);
        }
        Ok(options)
    }

    fn column_name(&mut self) -> Result<(Name, String)> {
        let mut parts = self.dotted()?;
        match parts.pop().filter(|_| !parts.is_empty()) {
            Some(column) => Ok((qualified(parts)?, column)),
            None => Err(SqlState::SYNTAX_ERROR.error("column name must be qualified")),
        }
    }

    pub fn index(&mut self) -> Result<IndexSpec> {
        self.eat("concurrently");
        let if_not_exists = self.eat("if not exists");
        let name = (if_not_exists || !self.sees("on")).then(|| self.identifier()).transpose()?;
        self.expect("on")?;
        self.eat("only");
        let table = self.name()?;
        let method = if self.eat("using") { self.identifier()? } else { "btree".into() };
        self.expect_token(Token::LParen)?;
        let keys = self.list(Self::index_key)?;
        self.expect_token(Token::RParen)?;
        let included = if self.eat("include") { self.optional_list(Self::identifier)? } else { Vec::new() };
        // They tune what is not built, as do a key's collation and operator class.
        if self.eat("with") {
            self.topic_options(true)?;
        }
        let predicate = self.eat("where").then(|| self.expr_text(0)).transpose()?;
        Ok(IndexSpec { name, if_not_exists, table, method, keys, included, predicate })
    }

    fn index_key(&mut self) -> Result<IndexKey> {
        let is_column = matches!(self.peek(), Token::Word(_))
            && !matches!(self.tokens.peek_nth_token_ref(1).token, Token::LParen | Token::Period);
        let sql = if is_column { self.text_of(Self::identifier)? } else { self.expr_text(u8::MAX)? };
        if self.eat("collate") {
            self.name()?;
        }
        if matches!(self.peek(), Token::Word(_)) && !self.sees_any("asc desc nulls") {
            self.name()?;
        }
        let is_descending = self.eat_any(&["asc", "desc"]) == Some("desc");
        let nulls_first = self.eat_any(&["nulls first", "nulls last"]).map_or(is_descending, |it| it == "nulls first");
        Ok(IndexKey { slot: None, sql, is_descending, nulls_first })
    }

    pub fn comment(&mut self) -> Result<Ddl> {
        self.expect("on")?;
        let (noun, name, column) = match self.eat("column") {
            true => self.column_name().map(|(name, column)| (Noun::Table, name, Some(column)))?,
            false => self.noun("comment on").and_then(|noun| Ok((noun, self.name_of(noun)?, None)))?,
        };
        self.expect("is")?;
        let text = match self.eat("null") {
            true => None,
            false if matches!(self.peek(), Token::Word(_) | Token::Number(..)) => return Err(self.unexpected()),
            false => Some(self.value()?).filter(|text| !text.is_empty()),
        };
        Ok(Ddl::Comment { noun, name, column, text })
    }
}
