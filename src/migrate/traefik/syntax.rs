//! Parses the `match` of an IngressRoute's rule, which is an expression in Go's syntax.
//!
//! ```text
//! any   = all { "||" all }
//! all   = term { "&&" term }
//! term  = "!" term | "(" any ")" | NAME "(" [ TEXT { "," TEXT } [ "," ] ] ")"
//! ```

use crate::migrate::obstacle::Obstacle;

const MAX_BYTES: usize = 16 * 1024;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Call {
        name: String,
        arguments: Vec<String>,
    },
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("expected {expected} at byte {offset}")]
    Expected {
        expected: &'static str,
        offset: usize,
    },
    #[error("it is longer than {MAX_BYTES} bytes, or nested more than {MAX_DEPTH} deep")]
    TooLarge,
}

impl From<SyntaxError> for Obstacle {
    fn from(error: SyntaxError) -> Self {
        let why = error.to_string();
        Self::Syntax { why }
    }
}

pub fn parse(text: &str) -> Result<Expression, SyntaxError> {
    if text.len() > MAX_BYTES {
        return Err(SyntaxError::TooLarge);
    }
    let mut parser = Parser { text, rest: text };
    let expression = parser.any(0)?;
    if !parser.rest.trim().is_empty() {
        return Err(parser.expected("&& or ||"));
    }
    Ok(expression)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        let mut choices = vec![self.all(depth)?];
        while self.take("||") {
            choices.push(self.all(depth)?);
        }
        Ok(join(choices, Expression::Any))
    }

    fn all(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        let mut terms = vec![self.term(depth)?];
        while self.take("&&") {
            terms.push(self.term(depth)?);
        }
        Ok(join(terms, Expression::All))
    }

    fn term(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(SyntaxError::TooLarge);
        }
        if self.take("!") {
            return Ok(Expression::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.take("(") {
            let inner = self.any(depth + 1)?;
            self.require(")")?;
            return Ok(inner);
        }
        self.call()
    }

    fn call(&mut self) -> Result<Expression, SyntaxError> {
        let is_letter = |character: char| character.is_ascii_alphabetic();
        let after_name = self.rest.trim_start_matches(is_letter);
        let name = self.rest[..self.rest.len() - after_name.len()].to_owned();
        if name.is_empty() {
            return Err(self.expected("a matcher such as Host"));
        }
        self.rest = after_name;
        self.require("(")?;
        let mut arguments = Vec::new();
        while !self.take(")") {
            arguments.push(self.quoted()?);
            if !self.take(",") {
                self.require(")")?;
                break;
            }
        }
        Ok(Expression::Call { name, arguments })
    }

    /// Text between backticks is taken as it is. Between double quotes it has escapes, of which
    /// those that Go shares with JSON are read.
    fn quoted(&mut self) -> Result<String, SyntaxError> {
        if self.take("`") {
            let Some((text, rest)) = self.rest.split_once('`') else {
                return Err(self.expected("a closing backtick"));
            };
            self.rest = rest;
            return Ok(text.into());
        }
        let mut texts = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let Some(Ok(text)) = texts.next() else {
            return Err(self.expected("text between backticks"));
        };
        self.rest = &self.rest[texts.byte_offset()..];
        Ok(text)
    }

    /// Skips white space, and then the token if it is next.
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn require(&mut self, token: &'static str) -> Result<(), SyntaxError> {
        if self.take(token) {
            return Ok(());
        }
        Err(self.expected(token))
    }

    fn expected(&self, expected: &'static str) -> SyntaxError {
        let offset = self.text.len() - self.rest.len();
        SyntaxError::Expected { expected, offset }
    }
}

fn join(mut parts: Vec<Expression>, combine: fn(Vec<Expression>) -> Expression) -> Expression {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    combine(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    fn outline(expression: &Expression) -> String {
        let listed = |parts: &[Expression]| parts.iter().map(outline).join(" ");
        match expression {
            Expression::Call { name, arguments } => format!("{name}[{}]", arguments.join(";")),
            Expression::Not(inner) => format!("not({})", outline(inner)),
            Expression::All(terms) => format!("all({})", listed(terms)),
            Expression::Any(choices) => format!("any({})", listed(choices)),
        }
    }

    #[test]
    fn and_binds_more_tightly_than_or() {
        let cases = [
            ("A(`a`)", "A[a]"),
            ("A() || B() && C()", "any(A[] all(B[] C[]))"),
            ("(A() || B()) && C()", "all(any(A[] B[]) C[])"),
            ("!A() && !(B() || C())", "all(not(A[]) not(any(B[] C[])))"),
            (" A ( `a` ,\n `b` , )\r\n", "A[a;b]"),
            ("A(`) || \"`, \"`\\\"\")", "A[) || \";`\"]"),
            (r"A(`\.ü`)", r"A[\.ü]"),
        ];
        for (text, expected) in cases {
            assert_eq!(outline(&parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        let deep = "(".repeat(1000);
        let cases = [
            ("", "expected a matcher such as Host at byte 0"),
            ("A(`a`) &&", "expected a matcher such as Host at byte 9"),
            ("A(`a`) & B()", "expected && or || at byte 7"),
            ("A('a')", "expected text between backticks at byte 2"),
            ("A(`a)", "expected a closing backtick at byte 3"),
            ("A(`a` `b`)", "expected ) at byte 6"),
            ("(A()", "expected ) at byte 4"),
            ("Host:a.com", "expected ( at byte 4"),
            (&deep, "nested more than 32 deep"),
        ];
        for (text, expected) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.ends_with(expected), "{text}: {error}");
        }
    }
}
