//! A plain client of Cloudflare's API. It shares no code with edgepod's, and never tries twice.

#![allow(deprecated, reason = "ring is the one provider in the tree")]

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Api {
    runtime: Handle,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    base: String,
    pub(super) token: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

/// The token or the plan does not allow a call, which says nothing of the assumption.
#[derive(Debug)]
pub struct NotAllowed(pub String);

impl std::fmt::Display for NotAllowed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Api {
    pub fn new(runtime: &Handle, base: &str, token: &str) -> anyhow::Result<Self> {
        let connector = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(rustls::crypto::ring::default_provider())?
            .https_or_http()
            .enable_http1()
            .build();
        Ok(Self {
            runtime: runtime.clone(),
            client: Client::builder(TokioExecutor::new()).build(connector),
            base: base.into(),
            token: token.trim().into(),
        })
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> anyhow::Result<Reply> {
        let content = match body {
            Value::Null => Bytes::new(),
            body => body.to_string().into(),
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .header("user-agent", "edgepod-contract")
            .body(Full::new(content))?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            let bytes = body.collect().await?.to_bytes();
            let status = head.status.as_u16();
            let body = serde_json::from_slice(&bytes)
                .with_context(|| format!("the answer ({status}) is not JSON"))?;
            Ok(Reply { status, body })
        };
        self.runtime
            .block_on(async { timeout(PATIENCE, exchange).await? })
    }

    /// Returns the result of a call that must succeed.
    pub fn call(&self, method: &str, path: &str, body: Value) -> anyhow::Result<Value> {
        let mut reply = self.send(method, path, body)?;
        let refusal = format!("{method} {path}: {}", reply.describe());
        match reply.status {
            200..=299 if reply.body["success"] == true => Ok(reply.body["result"].take()),
            403 => bail!(NotAllowed(refusal)),
            _ => bail!(refusal),
        }
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call("GET", path, Value::Null)
    }
}

impl Reply {
    /// Fails unless the call was refused for what it asked, and with one of `codes` if any is given.
    pub fn expect_refusal(&self, codes: &[u64]) -> anyhow::Result<()> {
        let is_refusal = matches!(self.status, 400 | 404 | 409);
        let has_code = codes.is_empty() || codes.iter().any(|code| self.has_code(*code));
        ensure!(is_refusal && has_code, "the answer is {}", self.describe());
        Ok(())
    }

    pub fn has_code(&self, code: u64) -> bool {
        let errors = crate::items(&self.body["errors"]);
        let causes = errors
            .iter()
            .flat_map(|error| crate::items(&error["error_chain"]));
        errors
            .iter()
            .chain(causes)
            .any(|error| error["code"] == code)
    }

    /// It leaves the result out, since that may hold a tunnel's token.
    pub fn describe(&self) -> String {
        format!("{} {}", self.status, self.body["errors"])
    }
}
