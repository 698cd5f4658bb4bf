//! Asking a child, or edgepod itself, over HTTP.

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

/// Envoy's list of endpoints takes some 1.5 KiB for each.
const MAX_BODY_BYTES: usize = 64 << 20;

/// A TCP or unix connection.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub async fn get<S: Stream>(
    connect: impl Future<Output = io::Result<S>>,
    path: &str,
    limit: Duration,
) -> anyhow::Result<Response<Bytes>> {
    ask(connect, Method::GET, path, limit).await
}

/// Sends one request over a connection of its own. `limit` includes the time to connect.
pub async fn ask<S: Stream>(
    connect: impl Future<Output = io::Result<S>>,
    method: Method,
    path: &str,
    limit: Duration,
) -> anyhow::Result<Response<Bytes>> {
    let attempt = async { exchange(connect.await?, method, path).await };
    timeout(limit, attempt).await.context("no answer in time")?
}

async fn exchange(
    stream: impl Stream,
    method: Method,
    path: &str,
) -> anyhow::Result<Response<Bytes>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::HOST, "localhost")
        .body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
