//! Calls to the API: the token, retries and paging.

mod envelope;
mod pace;

use super::endpoints::Call;
use super::error::found;
use super::{Error, Transport};
use crate::model::fault::CloudflareFault;
use crate::model::{Fault, Secret};
use crate::telemetry::metrics;
use anyhow::{bail, ensure};
use bytes::Bytes;
use cloudflare::framework::endpoint::{RequestBody, spec::EndpointSpec};
use cloudflare::framework::{Environment, auth::Credentials};
use envelope::Envelope;
use http::{Method, Request, Response, StatusCode, header};
use pace::Pace;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const USER_AGENT: &str = concat!("edgepod/", env!("CARGO_PKG_VERSION"));
/// A longer wait for the rate limit is reported instead of sat out.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ATTEMPTS: u32 = 3;
const MAX_PAGES: usize = 1000;

pub struct Client {
    transport: Box<dyn Transport>,
    environment: Environment,
    dry_run: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Secret>,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Page {
    /// The first page is 1.
    number: usize,
    size: usize,
}

/// Any entry of a list.
#[derive(Deserialize)]
struct Identified {
    id: String,
}

impl Client {
    /// With `dry_run`, callers plan and do not apply, and the client itself refuses every write.
    pub fn new(transport: Box<dyn Transport>, base: Option<&url::Url>, dry_run: bool) -> Self {
        let environment = match base {
            Some(base) => Environment::Custom(format!("{}/", base.as_str().trim_end_matches('/'))),
            None => Environment::Production,
        };
        Self {
            transport,
            environment,
            dry_run,
            state: Mutex::default(),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub fn set_token(&self, token: Option<Secret>) {
        self.state().token = token;
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        call: Call<impl EndpointSpec>,
    ) -> Result<T, Error> {
        let envelope = self.send_with_retries(&call, None).await?;
        envelope.result(call.action)
    }

    /// Makes a call whose result is of no interest.
    pub(super) async fn perform(&self, call: Call<impl EndpointSpec>) -> Result<(), Error> {
        self.call::<IgnoredAny>(call).await?;
        Ok(())
    }

    /// Makes a call that deletes something. If that is gone already, the call has succeeded.
    pub(super) async fn delete(&self, call: Call<impl EndpointSpec>) -> Result<(), Error> {
        found(self.perform(call).await)?;
        Ok(())
    }

    /// Returns the whole list or an error, since a list that changes while it is paged can skip
    /// entries.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        call: Call<impl EndpointSpec>,
        page_size: usize,
    ) -> Result<Vec<T>, Error> {
        let incomplete = || unavailable(call.action, "Cloudflare's list was incomplete");
        let mut items = Vec::new();
        let mut seen_ids = HashSet::new();
        let mut total = None;
        for number in 1..=MAX_PAGES {
            let page = Page {
                number,
                size: page_size,
            };
            let envelope = self.send_with_retries(&call, Some(page)).await?;
            let info = envelope.page_info();
            let batch: Vec<T> = envelope.result(call.action)?;

            // A repeated entry or a new total shows that the list has shifted between two pages.
            for entry in envelope.result::<Vec<Identified>>(call.action)? {
                if !seen_ids.insert(entry.id) {
                    return Err(incomplete());
                }
            }
            if number > 1 && info.total_count != total {
                return Err(incomplete());
            }
            total = info.total_count;

            let is_empty = batch.is_empty();
            let is_short = batch.len() < info.per_page.unwrap_or(page_size).max(1);
            items.extend(batch);
            // A page can be short and yet not the last, so the total decides where there is one.
            match total {
                Some(total) if items.len() >= total => return Ok(items),
                Some(_) if is_empty => return Err(incomplete()),
                None if is_short => return Ok(items),
                _ => {}
            }
        }
        Err(incomplete())
    }

    /// Reads JSON that anyone may read. The token is not sent.
    pub(super) async fn fetch_public(&self, url: &str) -> Result<Value, Error> {
        self.get_json(url)
            .await
            .map_err(|error| Error::Unavailable(format!("cannot read {url}: {error:#}")))
    }

    async fn get_json(&self, url: &str) -> anyhow::Result<Value> {
        // Cloudflare's edge may turn away a request that has no User-Agent.
        let request = Request::get(url)
            .header(header::USER_AGENT, USER_AGENT)
            .body(Bytes::new())?;
        let reply = timeout(CALL_TIMEOUT, self.transport.send(request)).await??;
        let status = reply.status();
        ensure!(status.is_success(), "the answer is {status}");
        Ok(serde_json::from_slice(reply.body())?)
    }

    async fn send_with_retries(
        &self,
        call: &Call<impl EndpointSpec>,
        page: Option<Page>,
    ) -> Result<Envelope, Error> {
        let is_read = call.endpoint.method() == Method::GET;
        if self.dry_run && !is_read {
            return Err(Fault::dry_run(call.action).into());
        }
        let mut attempt = 1;
        loop {
            let request = self.request(&call.endpoint, page)?;
            self.take_turn().await?;
            let reply = self.send_once(request).await;
            metrics::cloudflare_call(is_read, reply.as_ref().ok().map(Response::status));

            let backoff = Duration::from_millis(250 << attempt);
            // A write that failed may have taken effect, so only a fresh read can tell whether to
            // repeat it. The exception is one that the rate limit turned away.
            let mut may_repeat = is_read;
            let why = match reply {
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS => {
                    let pause = retry_after(&reply).unwrap_or(backoff * 4);
                    self.state().pace.set_pause(Some(pause));
                    may_repeat = true;
                    "Cloudflare's rate limit is reached".into()
                }
                Ok(reply) if reply.status().is_server_error() => {
                    self.state().pace.set_pause(retry_after(&reply));
                    format!("Cloudflare answered {}", reply.status())
                }
                Ok(reply) => return Envelope::open(call, &reply),
                Err(error) => format!("Cloudflare's API cannot be reached: {error:#}"),
            };
            if !may_repeat || attempt == ATTEMPTS {
                return Err(unavailable(call.action, &why));
            }
            sleep(backoff).await;
            attempt += 1;
        }
    }

    async fn send_once(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        match timeout(CALL_TIMEOUT, self.transport.send(request)).await {
            Ok(reply) => reply,
            Err(_) => bail!("no answer in {} s", CALL_TIMEOUT.as_secs()),
        }
    }

    fn request(
        &self,
        endpoint: &impl EndpointSpec,
        page: Option<Page>,
    ) -> Result<Request<Bytes>, CloudflareFault> {
        let Some(token) = self.state().token.clone() else {
            return Err(CloudflareFault::NoApiToken);
        };
        let credentials = Credentials::UserAuthToken {
            token: token.expose().into(),
        };

        let mut url = endpoint.url(&self.environment);
        if let Some(page) = page {
            url.query_pairs_mut()
                .append_pair("page", &page.number.to_string())
                .append_pair("per_page", &page.size.to_string());
        }

        let mut builder = Request::builder()
            .method(endpoint.method())
            .uri(url.as_str())
            .header(header::USER_AGENT, USER_AGENT);
        for (name, value) in credentials.headers() {
            builder = builder.header(name, value);
        }
        let request = match endpoint.body() {
            Some(RequestBody::Json(body)) => builder
                .header(header::CONTENT_TYPE, "application/json")
                .body(body.into()),
            _ => builder.body(Bytes::new()),
        };
        // The token is the only part of a request that goes in unescaped.
        request.map_err(|_| CloudflareFault::MalformedToken)
    }

    /// Waits until the rate limit allows a call, and counts that call.
    async fn take_turn(&self) -> Result<(), Error> {
        loop {
            let now = Instant::now();
            let turn = self.state().pace.take_turn(now);
            match turn {
                Ok(calls_left) => {
                    metrics::cloudflare_calls_left(calls_left);
                    return Ok(());
                }
                Err(free_at) if free_at > now + LONGEST_WAIT => {
                    return Err(Error::Unavailable(
                        "waiting for Cloudflare's rate limit to allow more calls".into(),
                    ));
                }
                Err(free_at) => sleep_until(free_at).await,
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unavailable(action: &str, why: &str) -> Error {
    Error::Unavailable(format!("cannot {action}: {why}"))
}

fn retry_after(reply: &Response<Bytes>) -> Option<Duration> {
    let header = reply.headers().get(header::RETRY_AFTER)?;
    let seconds = header.to_str().ok()?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}
