//! The API: authentication, the rate limit, injected failures, routing and the envelope.
//!
//! Each group of endpoints has a file, whose `handle` takes an [`ApiRequest`] and gives an
//! [`Outcome`].

mod access;
mod balancing;
mod dns;
mod request;
mod routes;
mod tunnels;
mod zones;

use super::state::{Call, Failure, Permission, State, Token};
use crate::http::header_text;
use balancing::Kind;
use bytes::Bytes;
use http::{Request, Response, uri::PathAndQuery};
use request::ApiRequest;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

/// A token may make this many calls in a window, and is then blocked for a whole window.
const RATE_LIMIT: usize = 1200;
const WINDOW: Duration = Duration::from_secs(300);

pub enum Answer {
    Reply(Response<Bytes>),
    /// The connection is closed with no answer.
    Cut,
}

#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    /// Cloudflare's own error code.
    pub code: u32,
    pub message: String,
}

/// A success holds the fields that it adds to the envelope.
type Outcome = Result<Value, Refusal>;

/// How a token stands against the rate limit.
enum Allowance {
    CallsLeft(usize),
    BlockedForSeconds(u64),
}

impl State {
    /// Answers a call, and logs it.
    pub fn answer(&mut self, request: &Request<Bytes>) -> Answer {
        let mut call = read_call(request);
        let answer = self.answer_call(&call);
        if let Answer::Reply(reply) = &answer {
            call.status = reply.status().as_u16();
        }
        self.log.push(call);
        answer
    }

    /// Makes a call from the dashboard. It may do anything, and is neither counted nor logged.
    pub fn as_person(&mut self, method: &str, path: &str, body: Value) -> Result<Value, Refusal> {
        let token = self.grant(&Permission::ALL);
        let mut fields = self.route(&token, method, path, &body)?;
        Ok(fields["result"].take())
    }

    fn answer_call(&mut self, call: &Call) -> Answer {
        let failure = self.take_failure(call);
        let calls_left = match (failure, self.count_call(&call.token)) {
            (Some(Failure::RateLimited(seconds)), _)
            | (_, Allowance::BlockedForSeconds(seconds)) => {
                return Answer::Reply(rate_limited(seconds));
            }
            (_, Allowance::CallsLeft(count)) => count,
        };
        match failure {
            Some(Failure::Status(status)) => Answer::Reply(error_page(status)),
            Some(Failure::Padded(length)) => {
                Answer::Reply(Response::new(vec![b' '; length].into()))
            }
            Some(Failure::Cut) => Answer::Cut,
            Some(Failure::CutAfterEffect) => {
                self.perform(call).ok();
                Answer::Cut
            }
            Some(Failure::ShortPage) => {
                let outcome = self.perform(call).map(without_last_entry);
                Answer::Reply(envelope(outcome, calls_left))
            }
            Some(Failure::RateLimited(_)) | None => {
                Answer::Reply(envelope(self.perform(call), calls_left))
            }
        }
    }

    /// Uses up one of the failures that a test has injected, if any matches.
    fn take_failure(&mut self, call: &Call) -> Option<Failure> {
        let line = format!("{} {}", call.method, call.path);
        let mut failures = self.failures.iter_mut();
        let injected =
            failures.find(|injected| injected.times > 0 && line.contains(&injected.matching))?;
        injected.times -= 1;
        Some(injected.failure)
    }

    fn count_call(&mut self, token: &str) -> Allowance {
        let Some(token) = self.tokens.get_mut(token) else {
            return Allowance::CallsLeft(RATE_LIMIT);
        };
        let now = Instant::now();
        token.recent_calls.retain(|call| now - *call < WINDOW);
        token.blocked_until.take_if(|until| *until <= now);
        if token.recent_calls.len() >= RATE_LIMIT {
            token.blocked_until.get_or_insert(now + WINDOW);
        }
        if let Some(until) = token.blocked_until {
            return Allowance::BlockedForSeconds((until - now).as_secs() + 1);
        }
        token.recent_calls.push_back(now);
        Allowance::CallsLeft(RATE_LIMIT - token.recent_calls.len())
    }

    fn perform(&mut self, call: &Call) -> Outcome {
        let is_malformed = call.token.is_empty() || call.token.contains([' ', '"']);
        match self.tokens.get(&call.token).cloned() {
            Some(token) if token.is_filtered => refuse(
                403,
                9109,
                "Cannot use the access token from location: 192.0.2.10",
            ),
            Some(token) => self.route(&token, &call.method, &call.path, &call.body),
            None if is_malformed => refuse(400, 6003, "Invalid request headers"),
            None => refuse(403, 9109, "Invalid access token"),
        }
    }

    fn route(&mut self, token: &Token, method: &str, path: &str, body: &Value) -> Outcome {
        if matches!(method, "POST" | "PUT" | "PATCH") && !body.is_object() {
            return refuse(400, 9207, "Request body is invalid.");
        }
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let query = url::form_urlencoded::parse(query.as_bytes());
        let request = &ApiRequest {
            method,
            query: query.into_owned().collect(),
            body,
            token,
            page_limit: self.page_limit,
        };
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        match segments.as_slice() {
            ["user", "tokens", "verify"] | ["accounts", _, "tokens", "verify"] => {
                success(json!({"id": "0".repeat(32), "status": "active"}))
            }
            ["accounts"] => zones::list_accounts(self, request),
            ["accounts", account, rest @ ..] => self.route_in_account(request, account, rest),
            ["zones"] if method == "POST" => zones::create(self, request),
            ["zones"] => zones::list(self, request),
            ["zones", zone, rest @ ..] => self.route_in_zone(request, zone, rest),
            _ => no_route(),
        }
    }

    fn route_in_account(&mut self, request: &ApiRequest, account: &str, path: &[&str]) -> Outcome {
        match path {
            ["cfd_tunnel", rest @ ..] => tunnels::handle(self, request, account, rest),
            ["teamnet", "routes", rest @ ..] => routes::handle(self, request, account, rest),
            ["load_balancers", "monitors", rest @ ..] => {
                balancing::handle(self, request, Kind::Monitor, account, rest)
            }
            ["load_balancers", "pools", rest @ ..] => {
                balancing::handle(self, request, Kind::Pool, account, rest)
            }
            ["access", collection, rest @ ..] => {
                access::handle(self, request, account, collection, rest)
            }
            _ => no_route(),
        }
    }

    fn route_in_zone(&mut self, request: &ApiRequest, zone: &str, path: &[&str]) -> Outcome {
        match path {
            [] => zones::handle(self, request, zone),
            ["dns_records", rest @ ..] => dns::handle(self, request, zone, rest),
            ["load_balancers", rest @ ..] => {
                balancing::handle(self, request, Kind::Balancer, zone, rest)
            }
            ["ssl", "certificate_packs"] => zones::list_certificates(self, request, zone),
            _ => no_route(),
        }
    }
}

/// The call's status is 0 until it has been answered.
fn read_call(request: &Request<Bytes>) -> Call {
    let path = request
        .uri()
        .path_and_query()
        .map_or("", PathAndQuery::as_str);
    let authorization = header_text(request.headers(), "authorization");
    let is_json = header_text(request.headers(), "content-type").starts_with("application/json");
    let body = if is_json {
        serde_json::from_slice(request.body()).unwrap_or_default()
    } else {
        Value::Null
    };
    Call {
        method: request.method().to_string(),
        path: path.strip_prefix("/client/v4").unwrap_or("/unknown").into(),
        token: authorization
            .strip_prefix("Bearer ")
            .unwrap_or_default()
            .into(),
        user_agent: header_text(request.headers(), "user-agent").into(),
        body,
        status: 0,
        at: Instant::now(),
    }
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "handlers end with this or `refuse`"
)]
fn success(result: Value) -> Outcome {
    Ok(json!({"result": result}))
}

fn refuse<T>(status: u16, code: u32, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal {
        status,
        code,
        message: message.into(),
    })
}

fn no_route() -> Outcome {
    refuse(400, 7000, "No route for that URI")
}

/// Sets each of the top-level fields of `changes` on `object`, as a PATCH does.
fn overwrite(object: &mut Value, changes: &Value) {
    for (name, value) in crate::fields(changes) {
        object[name] = value.clone();
    }
}

/// An answer that is not a page stays as it is.
fn without_last_entry(mut fields: Value) -> Value {
    if fields.get("result_info").is_some()
        && let Some(entries) = fields["result"].as_array_mut()
    {
        entries.pop();
    }
    fields
}

fn rate_limited(seconds: u64) -> Response<Bytes> {
    let message = "Please wait and consider throttling your request speed";
    let mut reply = envelope(refuse(429, 971, message), 0);
    reply.headers_mut().insert("retry-after", seconds.into());
    reply
}

fn error_page(status: u16) -> Response<Bytes> {
    let page = Bytes::from("<html><body>Bad gateway</body></html>");
    Response::builder().status(status).body(page).unwrap()
}

fn envelope(outcome: Outcome, calls_left: usize) -> Response<Bytes> {
    let (status, mut body) = match outcome {
        Ok(mut fields) => {
            fields["errors"] = json!([]);
            (200, fields)
        }
        Err(refusal) => {
            let error = json!({"code": refusal.code, "message": refusal.message});
            (refusal.status, json!({"result": null, "errors": [error]}))
        }
    };
    body["success"] = json!(status == 200);
    body["messages"] = json!([]);
    Response::builder()
        .status(status)
        .header("content-type", "application/json")
        .header("ratelimit", format!("\"default\";r={calls_left};t=300"))
        .header("ratelimit-policy", "\"default\";q=1200;w=300")
        .body(body.to_string().into())
        .unwrap()
}
