//! The Lua filter, and what a route asks of its script. No text of a user's is ever code.

use super::affinity::Session;
use super::discovered_filter;
use super::error_pages::Pages;
use super::rewrite::Step;
use super::variables::Lookup;
use crate::envoy::proto::{flag, inline};
use crate::envoy::table::{Frame, Table};
use crate::model::policy::{Affinity, Policy};
use envoy_types::pb::envoy::config::core::v3::TypedExtensionConfig;
use envoy_types::pb::envoy::config::route::v3::Route;
use envoy_types::pb::envoy::extensions::filters::http::lua::v3::{Lua, LuaPerRoute};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::HttpFilter;
use envoy_types::pb::google::protobuf::{ListValue, Struct, Value, value::Kind};
use envoy_types::util::pack_any;
use serde::Serialize;
use serde_json::Value as Json;
use std::collections::BTreeMap;

const SOURCE: &str = include_str!("script.lua");
/// The script sets this key of the metadata to false for a request that is to stay out of the log.
pub const IS_LOGGED: &str = "is_logged";

/// The filter's context. The script sees no field that is empty or false.
#[derive(Default, Serialize)]
pub(super) struct Wishes {
    pub variables: BTreeMap<String, Lookup>,
    pub rewrite_steps: Vec<Step>,
    pub idempotent_retry_on: Option<&'static str>,
    pub affinity: Option<Session>,
    pub error_pages: Vec<Pages>,
    pub is_unlogged: bool,
}

impl Wishes {
    pub fn about_logging(policy: &Policy) -> Self {
        Self {
            is_unlogged: policy.is_unlogged,
            ..Self::default()
        }
    }
}

/// Whether a table's filter has the script. That costs an interpreter for each of Envoy's threads,
/// and a TLS port can have a table for each of its hostnames.
#[derive(Clone, Copy, Hash)]
pub enum Script {
    Loaded,
    Absent,
}

impl Script {
    pub fn for_table(table: &Table) -> Self {
        if table.policies().any(may_need_script) {
            Self::Loaded
        } else {
            Self::Absent
        }
    }
}

/// It names every field, so that a new one cannot be forgotten.
fn may_need_script(policy: &Policy) -> bool {
    let Policy {
        https_redirect: _,
        rate_limits: _,
        max_body: _,
        url_redirects: _,
        demands: _,
        answer: _,
        rewrites,
        host: _,
        request_headers: _,
        affinity,
        idle_timeout: _,
        retries,
        error_pages,
        response_headers: _,
        compression: _,
        is_unlogged,
    } = policy;
    let mut templates = policy.templates();
    templates.any(|template| template.variables().next().is_some())
        || !rewrites.is_empty()
        || matches!(affinity, Some(Affinity::Cookie(_) | Affinity::Header(_)))
        || retries.is_some()
        || !error_pages.is_empty()
        || *is_unlogged
}

pub fn name(table_name: &str) -> String {
    format!("script {table_name}")
}

pub fn filter(table_name: &str) -> HttpFilter {
    discovered_filter::<Lua>(name(table_name))
}

pub fn settings(name: &str, script: Script) -> TypedExtensionConfig {
    let settings = Lua {
        default_source_code: match script {
            Script::Loaded => inline(SOURCE),
            Script::Absent => None,
        },
        // A rewritten path must not be routed again, past the guards of the rule that it matches.
        clear_route_cache: flag(false),
        ..Default::default()
    };
    TypedExtensionConfig {
        name: name.into(),
        typed_config: Some(pack_any(settings)),
    }
}

/// Turns the script on for the route, if there is anything for it to do.
pub(super) fn ask(wishes: &Wishes, route: &mut Route, frame: &Frame) {
    let Some(Kind::StructValue(context)) = convert(serde_json::json!(wishes)) else {
        return;
    };
    let config = pack_any(LuaPerRoute {
        filter_context: Some(context),
        ..Default::default()
    });
    let filters = &mut route.typed_per_filter_config;
    filters.insert(name(&frame.table_name), config);
}

/// Leaves out whatever is null, false or an empty collection.
fn convert(json: Json) -> Option<Kind> {
    let value = |json| convert(json).map(|kind| Value { kind: Some(kind) });
    match json {
        Json::Null | Json::Bool(false) => None,
        Json::Bool(true) => Some(Kind::BoolValue(true)),
        Json::Number(number) => number.as_f64().map(Kind::NumberValue),
        Json::String(text) => Some(Kind::StringValue(text)),
        Json::Array(items) => {
            let values: Vec<Value> = items.into_iter().filter_map(value).collect();
            (!values.is_empty()).then_some(Kind::ListValue(ListValue { values }))
        }
        Json::Object(entries) => {
            let mut converted = Struct::default();
            for (key, json) in entries {
                if let Some(value) = value(json) {
                    converted.fields.insert(key, value);
                }
            }
            (!converted.fields.is_empty()).then_some(Kind::StructValue(converted))
        }
    }
}
