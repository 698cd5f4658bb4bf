//! The filter that verifies Cloudflare Access tokens.
//!
//! The filter is off until a virtual host or a route demands a token. Its settings are a resource of
//! their own, because a changed listener drains its connections. A demand for an audience that the
//! settings lack refuses every request.

use super::proto::{from_ads, inline};
use crate::model::Model;
use crate::model::route::Guard;
use envoy_types::pb::envoy::config::core::v3 as core;
use envoy_types::pb::envoy::extensions::filters::http::jwt_authn::v3::{
    JwtAuthentication, JwtHeader, JwtProvider, JwtRequirement, PerRouteConfig,
    jwt_provider::JwksSourceSpecifier, jwt_requirement::RequiresType,
    per_route_config::RequirementSpecifier,
};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpFilter, http_filter,
};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use prost::Name;
use std::collections::{BTreeSet, HashMap};

pub const FILTER: &str = "access";
const TOKEN_HEADER: &str = "cf-access-jwt-assertion";
/// An app believes these on every path, so they are removed on those where nothing is verified.
pub const IDENTITY_HEADERS: [&str; 2] = [TOKEN_HEADER, "cf-access-authenticated-user-email"];

/// The filter's place in a listener.
pub fn filter() -> HttpFilter {
    let source = core::ExtensionConfigSource {
        config_source: from_ads(),
        type_urls: vec![JwtAuthentication::type_url()],
        ..Default::default()
    };
    HttpFilter {
        name: FILTER.into(),
        config_type: Some(http_filter::ConfigType::ConfigDiscovery(source)),
        disabled: true,
        ..Default::default()
    }
}

/// Every Access application that a host or a route of the model names.
pub fn guards(model: &Model) -> BTreeSet<&Guard> {
    let mut guards = BTreeSet::new();
    for listener in model.listeners.values() {
        for login in listener.logins.values() {
            guards.insert(login.as_ref());
        }
        for route in &listener.routes {
            guards.extend(route.guard.as_deref());
        }
    }
    guards
}

/// How the token of each application is verified.
pub fn settings(guards: &BTreeSet<&Guard>) -> core::TypedExtensionConfig {
    let mut settings = JwtAuthentication {
        strip_failure_response: true,
        ..Default::default()
    };
    for guard in guards {
        let name = requirement_name(guard);
        let requirement = JwtRequirement {
            requires_type: Some(RequiresType::ProviderName(name.clone())),
        };
        settings.providers.insert(name.clone(), provider(guard));
        settings.requirement_map.insert(name, requirement);
    }
    core::TypedExtensionConfig {
        name: FILTER.into(),
        typed_config: Some(pack_any(settings)),
    }
}

/// A tenant can name any audience with a team of its own, so the audience alone would not do.
fn requirement_name(guard: &Guard) -> String {
    format!("{}@{}", guard.audience, guard.team_domain)
}

fn provider(guard: &Guard) -> JwtProvider {
    JwtProvider {
        issuer: format!("https://{}", guard.team_domain),
        audiences: vec![guard.audience.clone()],
        require_expiration: true,
        forward: true,
        from_headers: vec![JwtHeader {
            name: TOKEN_HEADER.into(),
            ..Default::default()
        }],
        jwks_source_specifier: inline(&guard.keys).map(JwksSourceSpecifier::LocalJwks),
        ..Default::default()
    }
}

/// Demands the guard's token, in the `typed_per_filter_config` of a virtual host or a route.
pub fn demand(guard: &Guard, filter_configs: &mut HashMap<String, Any>) {
    let requirement = RequirementSpecifier::RequirementName(requirement_name(guard));
    let config = PerRouteConfig {
        requirement_specifier: Some(requirement),
    };
    filter_configs.insert(FILTER.into(), pack_any(config));
}

/// Lets a route do without the token that its virtual host demands.
pub fn waive(filter_configs: &mut HashMap<String, Any>) {
    let config = PerRouteConfig {
        requirement_specifier: Some(RequirementSpecifier::Disabled(true)),
    };
    filter_configs.insert(FILTER.into(), pack_any(config));
}
