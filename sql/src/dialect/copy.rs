//! COPY, with its options in parentheses or in the older spelling.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_types::{Error, Result};

use super::parser::{Parser, select_from};
use super::{Copy, CopySubject, CopyValue, Statement};

impl Parser<'_> {
    pub fn copy(&mut self) -> Result<Statement> {
        let subject = if self.eat_token(Token::LParen) {
            if self.sees("insert") {
                return Err(Error::unsupported("COPY (INSERT …)", "Run the INSERT with RETURNING."));
            }
            let query = self.query()?;
            self.expect_token(Token::RParen)?;
            self.expect("to").map(|()| CopySubject::Out(query))?
        } else {
            let (topic, columns) = (self.name()?, self.optional_list(Self::identifier)?);
            match self.eat_any(&["from", "to"]).ok_or_else(|| self.unexpected())? {
                "from" => CopySubject::In { topic, columns },
                _ => CopySubject::Out(select_from(&topic, &columns)?),
            }
        };
        if self.eat_any(&["stdin", "stdout"]).is_none() {
            self.value()?;
            let hint = "Use STDIN or STDOUT. In psql, \\copy reads and writes your own files.";
            return Err(Error::unsupported("COPY with a file or program on the server", hint));
        }
        self.eat("with");
        let mut options = self.optional_list(|parser| Ok((parser.label()?, parser.copy_value()?)))?;
        while !self.is_at_end() {
            options.push(self.old_copy_option()?);
        }
        Ok(Statement::Copy(Box::new(Copy { subject, options })))
    }

    fn copy_value(&mut self) -> Result<CopyValue> {
        match self.peek() {
            Token::Comma | Token::RParen => Ok(CopyValue::Absent),
            Token::LParen => self.optional_list(Self::identifier).map(CopyValue::Columns),
            Token::Mul => self.expect_token(Token::Mul).map(|()| CopyValue::AllColumns),
            _ => self.value().map(CopyValue::Text),
        }
    }

    fn old_copy_option(&mut self) -> Result<(String, CopyValue)> {
        if self.sees("where") {
            return Err(Error::unsupported("COPY … WHERE", "Filter the rows before loading them."));
        }
        if let Some(format) = self.eat_any(&["binary", "csv"]) {
            return Ok(("format".into(), CopyValue::Text(format.into())));
        }
        if let Some(flag) = self.eat_any(&["header", "freeze"]) {
            return Ok((flag.into(), CopyValue::Absent));
        }
        if let Some(name) = self.eat_any(&["force quote", "force not null", "force null"]) {
            let all = self.eat_token(Token::Mul);
            let columns = if all { CopyValue::AllColumns } else { CopyValue::Columns(self.list(Self::identifier)?) };
            return Ok((name.replace(' ', "_"), columns));
        }
        let name =
            self.eat_any(&["delimiter", "null", "quote", "escape", "encoding"]).ok_or_else(|| self.unexpected())?;
        self.eat("as");
        Ok((name.into(), CopyValue::Text(self.value()?)))
    }
}
