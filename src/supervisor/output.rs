//! Merges a child's output into our own log. The log of requests goes to standard output as it is.

use serde_json::{Map, Value};
use std::sync::{Arc, OnceLock};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const MAX_LINE_BYTES: u64 = 16 * 1024;

#[derive(Clone)]
pub struct Label {
    child: &'static str,
    pub tunnel: Arc<OnceLock<String>>,
}

impl Label {
    pub fn new(child: &'static str) -> Self {
        Self { child, tunnel: Arc::default() }
    }
}

pub async fn forward(output: impl AsyncRead + Unpin, Label { child, tunnel }: Label) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        // Both children are told to write JSON. Anything else is a crash report.
        let mut fields: Map<String, Value> = serde_json::from_slice(&line).unwrap_or_default();
        if fields.get("message").is_some_and(|message| message == "request") && !fields.contains_key("level") {
            std::io::Write::write_all(&mut std::io::stdout(), &std::mem::take(&mut line)).ok();
            continue;
        }
        let mut take = |name: &str| fields.remove(name).and_then(|value| value.as_str().map(str::to_owned));
        let (level, message, error, _) = (take("level"), take("message"), take("error"), take("time"));
        let message =
            message.or_else(|| error.clone()).unwrap_or_else(|| String::from_utf8_lossy(&line).trim_end().into());
        let detail = (!fields.is_empty()).then(|| Value::Object(fields).to_string());
        let tunnel = tunnel.get();
        match level.as_deref() {
            Some("trace" | "debug") => tracing::debug!(child, tunnel, error, detail, "{message}"),
            Some("info") => tracing::info!(child, tunnel, error, detail, "{message}"),
            Some("warn" | "warning") | None => tracing::warn!(child, tunnel, error, detail, "{message}"),
            Some(_) => tracing::error!(child, tunnel, error, detail, "{message}"),
        }
        line.clear();
    }
}
