//! How commands print: as text, with colour on a terminal, or as JSON.

use itertools::Itertools;
use serde::Serialize;
use std::io::{self, IsTerminal, Write};
use tabwriter::TabWriter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?;
    Ok(())
}

/// Text of a tenant's or an app's must not steer the terminal, or break a table.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn or_dash(cell: String) -> String {
    if cell.is_empty() { "-".into() } else { cell }
}

/// Lines up the cells of each row under those of the first.
pub fn table<Row: IntoIterator<Item: AsRef<str>>>(
    rows: impl IntoIterator<Item = Row>,
) -> anyhow::Result<String> {
    let mut out = TabWriter::new(Vec::new());
    for row in rows {
        let mut cells = row.into_iter().map(|cell| printable(cell.as_ref()));
        writeln!(out, "{}", cells.join("\t"))?;
    }
    Ok(String::from_utf8(out.into_inner()?)?)
}

/// Each value is the colour's ANSI code.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Colour {
    /// Colours the text, unless the output is no terminal or `NO_COLOR` is set.
    pub fn paint(self, text: &str) -> String {
        let is_turned_off = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        if is_turned_off || !io::stdout().is_terminal() {
            return text.into();
        }
        format!("\x1b[{}m{text}\x1b[0m", self as u8)
    }
}

/// With no terminal to ask at, the answer is no.
pub fn user_confirms(question: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("{question} Type yes: ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == "yes")
}
