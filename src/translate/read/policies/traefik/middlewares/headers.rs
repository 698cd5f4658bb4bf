//! The Middleware `headers`: custom headers, security headers, CORS and allowed hosts.

use super::Outcome;
use super::paths::https_status;
use super::step::{ORDER, Step, header_name, header_value, invalid};
use crate::model::fault::TraefikFault;
use crate::model::matcher::TextMatch;
use crate::model::route::{Cors, HeaderEdit};
use crate::model::{Fault, pattern};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A header with one of these in its name is taken to carry a credential.
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "cookie", "key", "pass", "secret", "token"];
/// What a browser assumes when a preflight's answer does not say.
const DEFAULT_MAX_AGE_SECONDS: i32 = 5;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Headers {
    custom_request_headers: BTreeMap<String, String>,
    custom_response_headers: BTreeMap<String, String>,

    access_control_allow_credentials: bool,
    access_control_allow_headers: Vec<String>,
    access_control_allow_methods: Vec<String>,
    access_control_allow_origin_list: Vec<String>,
    access_control_allow_origin_list_regex: Vec<String>,
    access_control_expose_headers: Vec<String>,
    access_control_max_age: Option<i32>,
    add_vary_header: bool,

    sts_seconds: u64,
    sts_include_subdomains: bool,
    sts_preload: bool,
    frame_deny: bool,
    custom_frame_options_value: String,
    content_type_nosniff: bool,
    browser_xss_filter: bool,
    #[serde(rename = "customBrowserXSSValue")]
    custom_browser_xss_value: String,
    content_security_policy: String,
    content_security_policy_report_only: String,
    public_key: String,
    referrer_policy: String,
    permissions_policy: String,
    feature_policy: String,

    allowed_hosts: Vec<String>,
    is_development: bool,
    ssl_redirect: bool,
    ssl_temporary_redirect: bool,

    // These help Traefik to tell the visitor's host and scheme, which edgepod knows. It sends
    // Strict-Transport-Security over plain HTTP too, where browsers pass over it.
    #[serde(rename = "hostsProxyHeaders")]
    _hosts_proxy_headers: Vec<String>,
    #[serde(rename = "sslProxyHeaders")]
    _ssl_proxy_headers: BTreeMap<String, String>,
    #[serde(rename = "forceSTSHeader")]
    _force_sts_header: bool,
}

pub fn read(step: &mut Step, fields: &Value) -> Outcome {
    let written: Headers = step.parse(fields)?;
    edit_request(step, &written.custom_request_headers)?;
    for (name, value) in &written.custom_response_headers {
        let edit = edit("customResponseHeaders", name, value)?;
        if edit.name() == "host" {
            return Err(invalid("customResponseHeaders", "remove Host from it"));
        }
        step.stack().edit_response(edit);
    }
    for (name, value) in written.security_headers() {
        if !value.is_empty() {
            step.stack().edit_response(edit(name, name, &value)?);
        }
    }
    if written.has_cors() {
        allow_origins(step, &written)?;
    }

    if written.is_development {
        return Ok(());
    }
    if written.ssl_redirect || written.ssl_temporary_redirect {
        let status = https_status(!written.ssl_temporary_redirect);
        step.stack().policy.https_redirect.get_or_insert(status);
    }
    check_hosts(step, &written.allowed_hosts);
    Ok(())
}

fn edit_request(step: &mut Step, headers: &BTreeMap<String, String>) -> Outcome {
    for (name, value) in headers {
        match edit("customRequestHeaders", name, value)? {
            HeaderEdit::Set(name, host) if name == "host" => {
                if host.parse::<http::uri::Authority>().is_err() {
                    return Err(invalid("customRequestHeaders", "give Host a hostname"));
                }
                step.stack().host = Some(host);
            }
            // Traefik does not remove the Host either.
            HeaderEdit::Remove(name) if name == "host" => {}
            edit => {
                // The user's backend would learn what only the Middleware's namespace may read.
                let mut words = CREDENTIAL_WORDS.iter();
                if !value.is_empty() && words.any(|word| edit.name().contains(word)) {
                    step.need_consent("sets a credential")?;
                }
                step.stack().edit_request(edit);
            }
        }
    }
    Ok(())
}

/// An empty value removes the header.
fn edit(field: &str, name: &str, value: &str) -> Result<HeaderEdit, Fault> {
    let name = header_name(field, name)?;
    let value = header_value(field, value)?;
    if value.is_empty() {
        return Ok(HeaderEdit::Remove(name));
    }
    Ok(HeaderEdit::Set(name, value))
}

/// The hostnames of a route are known beforehand, so no request has to be looked at.
fn check_hosts(step: &mut Step, allowed: &[String]) {
    if allowed.is_empty() {
        return;
    }
    for host in step.walk.hosts {
        let is_exact = !host.is_any() && host.wildcard_suffix().is_none();
        let mut names = allowed.iter();
        if !is_exact || !names.any(|name| name.eq_ignore_ascii_case(host.as_str())) {
            let host = host.clone();
            step.close("allowedHosts", TraefikFault::HostNotAllowed { host });
        }
    }
}

fn allow_origins(step: &mut Step, written: &Headers) -> Outcome {
    let mut origins = Vec::new();
    for origin in &written.access_control_allow_origin_list {
        origins.push(TextMatch::Exact(origin.clone()));
    }
    for sought in &written.access_control_allow_origin_list_regex {
        let field = "accessControlAllowOriginListRegex";
        pattern::check(sought).map_err(|why| invalid(field, why))?;
        origins.push(TextMatch::Regex(format!(".*(?:{sought}).*")));
    }
    let values = |field, list: &[String]| -> Result<Vec<String>, Fault> {
        list.iter().map(|item| header_value(field, item)).collect()
    };
    let methods = &written.access_control_allow_methods;
    let headers = &written.access_control_allow_headers;
    let exposed = &written.access_control_expose_headers;
    let max_age = written.access_control_max_age;
    let cors = Cors {
        origins,
        credentials: written.access_control_allow_credentials,
        methods: values("accessControlAllowMethods", methods)?,
        headers: values("accessControlAllowHeaders", headers)?,
        exposed: values("accessControlExposeHeaders", exposed)?,
        max_age: max_age.unwrap_or(DEFAULT_MAX_AGE_SECONDS),
    };

    if written.add_vary_header {
        let vary = HeaderEdit::Add("vary".into(), "Origin".into());
        step.stack().edit_response(vary);
    }
    let earlier_cors = step.stack().cors.as_ref();
    let has_origins_already = earlier_cors.is_some_and(|earlier| !earlier.origins.is_empty());
    if cors.origins.is_empty() {
        step.stack().cors.get_or_insert(Arc::new(cors));
    } else if has_origins_already {
        step.warn_of_field("accessControlAllowOriginList");
    } else {
        if step.stack().asks_for_credentials() {
            let earlier = "a login, for preflight requests,";
            step.warn(ORDER, TraefikFault::OutOfOrder { earlier });
        }
        step.stack().cors = Some(Arc::new(cors));
    }
    Ok(())
}

impl Headers {
    /// With any of these Traefik answers preflight requests itself, even if it allows no origin.
    fn has_cors(&self) -> bool {
        let lists = [
            &self.access_control_allow_headers,
            &self.access_control_allow_methods,
            &self.access_control_allow_origin_list,
            &self.access_control_allow_origin_list_regex,
            &self.access_control_expose_headers,
        ];
        lists.iter().any(|list| !list.is_empty())
            || self.access_control_allow_credentials
            || self.access_control_max_age.is_some()
            || self.add_vary_header
    }

    /// An empty value means that the header is not asked for.
    fn security_headers(&self) -> [(&'static str, String); 10] {
        let frame_options = match self.custom_frame_options_value.as_str() {
            "" if self.frame_deny => "DENY",
            custom => custom,
        };
        let xss_protection = match self.custom_browser_xss_value.as_str() {
            "" if self.browser_xss_filter => "1; mode=block",
            custom => custom,
        };
        let type_options = if self.content_type_nosniff {
            "nosniff"
        } else {
            ""
        };
        let report_only = &self.content_security_policy_report_only;
        [
            ("strict-transport-security", &*self.transport_security()),
            ("x-frame-options", frame_options),
            ("x-xss-protection", xss_protection),
            ("x-content-type-options", type_options),
            ("content-security-policy", &self.content_security_policy),
            ("content-security-policy-report-only", report_only),
            ("public-key-pins", &self.public_key),
            ("referrer-policy", &self.referrer_policy),
            ("permissions-policy", &self.permissions_policy),
            ("feature-policy", &self.feature_policy),
        ]
        .map(|(name, value)| (name, value.to_owned()))
    }

    fn transport_security(&self) -> String {
        if self.sts_seconds == 0 || self.is_development {
            return String::new();
        }
        let mut value = format!("max-age={}", self.sts_seconds);
        if self.sts_include_subdomains {
            value += "; includeSubDomains";
        }
        if self.sts_preload {
            value += "; preload";
        }
        value
    }
}
