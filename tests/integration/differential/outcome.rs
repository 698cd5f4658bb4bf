//! What the app and the visitor each saw of one case.

use super::backend::Backend;
use super::case::{Case, Ending};
use super::wire::Received;
use edgepod_lab::http::dial;
use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// Each aspect by its name. Those of the request start with `sent`, and the answer's with `got`.
pub type Outcome = BTreeMap<String, String>;

/// These say who is asking, differ each time, or concern one hop alone. Other tests cover the first.
const NOT_COMPARED: [&str; 16] = [
    "host",
    "x-case",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "x-request-id",
    "cf-connecting-ip",
    "cf-ray",
    "cf-warp-tag-id",
    "date",
    "server",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
];

/// One way to the backend.
pub struct Way {
    pub address: SocketAddr,
    pub host: &'static str,
}

impl Way {
    pub fn carry(&self, case: &Case, backend: &Backend) -> Outcome {
        let request = case.request_bytes(self.host, backend.expect(case));
        let answer = converse(&dial(self.address), &request, case);
        if case.ending != Ending::KeepsOpen || case.status_line.starts_with("HTTP/1.0") {
            // The next request must not race with the end of this one's connection.
            std::thread::sleep(Duration::from_millis(20));
        }

        let mut outcome = Outcome::new();
        let received = backend.received();
        if let Some(request) = received.last() {
            outcome.insert("sent method".into(), request.word(0).into());
            outcome.insert("sent target".into(), request.word(1).into());
            describe(&mut outcome, "sent", request, ToString::to_string);
        }
        if matches!(&*case.method, "POST" | "PATCH") {
            outcome.insert("sent times".into(), received.len().to_string());
        }
        match answer {
            Ok(answer) if answer.header("x-app").is_some() => {
                outcome.insert("got status".into(), answer.word(1).into());
                describe(&mut outcome, "got", &answer, str::to_lowercase);
            }
            // Each proxy has its own status and page for a failure.
            _ => drop(outcome.insert("got status".into(), "an error".into())),
        }
        outcome
    }
}

fn converse(mut stream: &TcpStream, request: &[u8], case: &Case) -> anyhow::Result<Received> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(request)?;
    let mut reader = BufReader::new(stream);
    let mut answer = Received::read_head(&mut reader)?;
    while answer.word(1).starts_with('1') && answer.word(1) != "101" {
        answer = Received::read_head(&mut reader)?;
    }
    if answer.word(1) == "101" {
        stream.write_all(b"ping")?;
        reader.take(4).read_to_end(&mut answer.body)?;
    } else if case.method != "HEAD" && !matches!(answer.word(1), "204" | "304") {
        answer.read_body(&mut reader)?;
    }
    Ok(answer)
}

/// A header that comes twice means the same as one with both values, but for cookies.
fn describe(outcome: &mut Outcome, side: &str, message: &Received, spelling: fn(&str) -> String) {
    let checksum = message
        .body
        .iter()
        .fold(0_u32, |sum, byte| sum.rotate_left(1) ^ u32::from(*byte));
    outcome.insert(
        format!("{side} body"),
        format!("{} bytes, {checksum:x}", message.body.len()),
    );
    for (name, value) in &message.trailers {
        outcome.insert(
            format!("{side} trailer {}", name.to_lowercase()),
            value.clone(),
        );
    }
    for (name, value) in &message.headers {
        let separator = match name.to_lowercase().as_str() {
            name if NOT_COMPARED.contains(&name) => continue,
            "cookie" => "; ",
            "set-cookie" => "\n",
            _ => ",",
        };
        let values = outcome.entry(format!("{side} header {}", spelling(name)));
        values
            .and_modify(|known| *known += &format!("{separator}{value}"))
            .or_insert(value.clone());
    }
}
