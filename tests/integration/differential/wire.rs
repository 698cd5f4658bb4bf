//! Reads HTTP/1 messages, and keeps what an HTTP library would tidy away.

use anyhow::{Context, ensure};
use std::io::{BufRead, Read};

#[derive(Default)]
pub struct Received {
    pub first_line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Received {
    pub fn read_head(stream: &mut impl BufRead) -> anyhow::Result<Self> {
        Ok(Self {
            first_line: read_line(stream)?,
            headers: read_fields(stream)?,
            ..Self::default()
        })
    }

    /// The part of the first line with this index.
    pub fn word(&self, index: usize) -> &str {
        self.first_line.split(' ').nth(index).unwrap_or_default()
    }

    pub fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value)
    }

    pub fn states_its_end(&self) -> bool {
        self.header("transfer-encoding")
            .or(self.header("content-length"))
            .is_some()
    }

    pub fn read_body(&mut self, stream: &mut impl BufRead) -> anyhow::Result<()> {
        if self.header("transfer-encoding").is_some() {
            return self.read_chunks(stream);
        }
        match self.header("content-length") {
            Some(length) => self.read_bytes(stream, length.parse()?),
            None => Ok(stream.read_to_end(&mut self.body).map(drop)?),
        }
    }

    fn read_chunks(&mut self, stream: &mut impl BufRead) -> anyhow::Result<()> {
        loop {
            let length = u64::from_str_radix(&read_line(stream)?, 16)?;
            if length == 0 {
                self.trailers = read_fields(stream)?;
                return Ok(());
            }
            self.read_bytes(stream, length)?;
            read_line(stream)?;
        }
    }

    fn read_bytes(&mut self, stream: &mut impl BufRead, length: u64) -> anyhow::Result<()> {
        let read = stream.take(length).read_to_end(&mut self.body)?;
        ensure!(read as u64 == length, "the body is cut short");
        Ok(())
    }
}

fn read_fields(stream: &mut impl BufRead) -> anyhow::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    loop {
        let line = read_line(stream)?;
        if line.is_empty() {
            return Ok(fields);
        }
        let (name, value) = line.split_once(':').context("a header has no colon")?;
        fields.push((name.into(), value.trim().into()));
    }
}

fn read_line(stream: &mut impl BufRead) -> anyhow::Result<String> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line)?;
    ensure!(line.ends_with(b"\n"), "the connection has closed");
    Ok(String::from_utf8_lossy(line.trim_ascii_end()).into())
}
