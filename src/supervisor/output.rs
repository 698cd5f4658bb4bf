//! Merges a child's output into edgepod's own log. The log of requests goes to standard output as
//! it is.

use crate::model::edge_news::Refusal;
use serde_json::{Map, Value};
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// A longer line is logged in pieces.
const MAX_LINE_BYTES: u64 = 16 * 1024;
const MAX_COMPLAINT_BYTES: usize = 400;
/// How long the rest of a dead child's output may take to be read.
const END_OF_OUTPUT: Duration = Duration::from_millis(100);
/// Part of what Envoy's allocator writes before it aborts.
const NARROW_ADDRESSES_SIGN: &str = "TCMalloc assumes a 48-bit virtual address space";
const NARROW_ADDRESSES_DIAGNOSIS: &str = "Envoy cannot start: it needs a kernel with 48-bit \
    virtual addresses, and some for arm64 have 39, as Raspberry Pi OS has on a Pi 4; boot one with \
    CONFIG_ARM64_VA_BITS=48, such as Debian's or Ubuntu's";

/// What a child's supervisor and the reader of its output share.
#[derive(Clone)]
pub struct Label {
    child: &'static str,
    /// A cloudflared is given its tunnel only after it has started.
    pub tunnel: Arc<OnceLock<String>>,
    /// This is set if the child's output shows why it cannot run on this machine.
    pub diagnosis: Arc<OnceLock<&'static str>>,
    /// This is set if a cloudflared's output shows that the edge will not take its token.
    pub refusal: watch::Sender<Option<Refusal>>,
    complaint: watch::Sender<Option<Complaint>>,
    has_ended: CancellationToken,
}

/// The line of a child's output that best tells why it is in trouble.
struct Complaint {
    weight: Weight,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Weight {
    Error,
    /// cloudflared also complains of things that it can do without.
    OfConnection,
    /// A line that is not JSON is a crash report, unless the child goes on logging.
    Plain,
    Fatal,
}

impl Label {
    pub fn new(child: &'static str) -> Self {
        Self {
            child,
            tunnel: Arc::default(),
            diagnosis: Arc::default(),
            refusal: watch::Sender::new(None),
            complaint: watch::Sender::new(None),
            has_ended: CancellationToken::new(),
        }
    }

    pub fn complaint(&self) -> Option<String> {
        Some(self.complaint.borrow().as_ref()?.text.clone())
    }

    /// Why a child that has ended says that it did.
    pub async fn last_words(&self) -> Option<String> {
        timeout(END_OF_OUTPUT, self.has_ended.cancelled())
            .await
            .ok();
        let complaint = self.complaint.borrow();
        let fatal = complaint
            .as_ref()
            .filter(|said| said.weight >= Weight::Plain);
        Some(fatal?.text.clone())
    }

    /// The latest of the weightiest lines is kept. Only a crash is told best by its first line.
    fn complain(&self, weight: Weight, mut text: String) {
        text.truncate(text.floor_char_boundary(MAX_COMPLAINT_BYTES));
        self.complaint.send_modify(|kept| {
            let kept_weight = kept.as_ref().map(|kept| kept.weight);
            if kept_weight < Some(Weight::Plain) && kept_weight <= Some(weight) {
                *kept = Some(Complaint { weight, text });
            }
        });
    }

    /// cloudflared's QUIC library, for one, writes a harmless warning as plain text.
    fn forget_plain_line(&self) {
        self.complaint.send_if_modified(|kept| {
            let plain = kept.take_if(|kept| kept.weight == Weight::Plain);
            plain.is_some()
        });
    }
}

/// One line of a child's own log.
struct Entry {
    level: Option<String>,
    message: String,
    error: Option<String>,
    /// The line's other fields, as JSON.
    detail: Option<String>,
}

/// Returns when the child has closed its output.
pub async fn forward(output: impl AsyncRead + Unpin, label: Label) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut limited = (&mut output).take(MAX_LINE_BYTES);
        match limited.read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return label.has_ended.cancel(),
            Ok(_) => forward_line(&line, &label),
        }
    }
}

fn forward_line(line: &[u8], label: &Label) {
    // Both children are told to write JSON. Anything else is a crash report, and has no fields.
    let fields: Map<String, Value> = serde_json::from_slice(line).unwrap_or_default();
    if is_request(&fields) {
        std::io::stdout().write_all(line).ok();
        return;
    }
    let entry = Entry::new(fields, line);
    entry.log(label);
    if entry.level.is_some() && entry.weight() != Some(Weight::Fatal) {
        label.forget_plain_line();
    }
    if let Some(weight) = entry.weight() {
        label.complain(weight, entry.text());
    }
    if let Some(refusal) = entry.error.as_deref().and_then(Refusal::in_error) {
        label.refusal.send_replace(Some(refusal));
    }
    if entry.message.contains(NARROW_ADDRESSES_SIGN) {
        let diagnosis = label.diagnosis.get_or_init(|| NARROW_ADDRESSES_DIAGNOSIS);
        tracing::error!("{diagnosis}");
    }
}

/// Whether a line is from Envoy's log of requests.
fn is_request(fields: &Map<String, Value>) -> bool {
    fields
        .get("message")
        .is_some_and(|message| message == "request")
        && !fields.contains_key("level")
}

impl Entry {
    fn new(mut fields: Map<String, Value>, line: &[u8]) -> Self {
        fields.remove("time");
        let level = take_text(&mut fields, "level");
        let error = take_text(&mut fields, "error");
        let message = take_text(&mut fields, "message")
            .or_else(|| error.clone())
            .unwrap_or_else(|| String::from_utf8_lossy(line).trim_end().into());
        let detail = if fields.is_empty() {
            None
        } else {
            Some(Value::Object(fields).to_string())
        };
        Self {
            level,
            message,
            error,
            detail,
        }
    }

    fn weight(&self) -> Option<Weight> {
        let is_of_connection = self.detail.iter().any(|detail| detail.contains("\"ip\""));
        match self.level.as_deref() {
            Some("error") if is_of_connection => Some(Weight::OfConnection),
            Some("error") => Some(Weight::Error),
            Some("critical" | "fatal" | "panic") => Some(Weight::Fatal),
            // Lines of JSON that have run into each other are no crash report.
            None if !self.message.is_empty() && !self.message.contains(['{', '}']) => {
                Some(Weight::Plain)
            }
            _ => None,
        }
    }

    fn text(&self) -> String {
        match &self.error {
            Some(error) if *error != self.message => format!("{}: {error}", self.message),
            _ => self.message.clone(),
        }
    }

    fn log(&self, label: &Label) {
        let Self {
            level,
            message,
            error,
            detail,
        } = self;
        let child = label.child;
        let tunnel = label.tunnel.get();
        match level.as_deref() {
            Some("trace" | "debug") => tracing::debug!(child, tunnel, error, detail, "{message}"),
            Some("info") => tracing::info!(child, tunnel, error, detail, "{message}"),
            Some("warn" | "warning") | None => {
                tracing::warn!(child, tunnel, error, detail, "{message}");
            }
            Some(_) => tracing::error!(child, tunnel, error, detail, "{message}"),
        }
    }
}

fn take_text(fields: &mut Map<String, Value>, name: &str) -> Option<String> {
    match fields.remove(name)? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_tells_most_is_kept() {
        let label = Label::new("cloudflared");
        for (line, kept) in [
            ("small UDP buffer", "small UDP buffer"),
            (
                r#"{"level":"error","message":"no resolver"}"#,
                "no resolver",
            ),
            (
                r#"{"level":"error","message":"dial","error":"x509","ip":"::1"}"#,
                "dial: x509",
            ),
            (r#"{"level":"error","message":"no resolver"}"#, "dial: x509"),
            (r#"{"level":"info"{"level":"info"}"#, "dial: x509"),
            ("panic: nil map", "panic: nil map"),
            ("goroutine 1", "panic: nil map"),
        ] {
            forward_line(line.as_bytes(), &label);
            assert_eq!(label.complaint().as_deref(), Some(kept), "{line}");
        }
    }

    #[test]
    fn every_line_has_a_message() {
        for (line, message, detail) in [
            (r#"{"level":"info","message":"up","time":"1"}"#, "up", None),
            (
                r#"{"error":"refused","ip":"::1"}"#,
                "refused",
                Some(r#"{"ip":"::1"}"#),
            ),
            ("panic: nil map\n", "panic: nil map", None),
        ] {
            let fields = serde_json::from_str(line).unwrap_or_default();
            let entry = Entry::new(fields, line.as_bytes());
            assert_eq!(entry.message, message);
            assert_eq!(entry.detail.as_deref(), detail);
        }
    }
}
