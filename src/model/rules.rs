//! A tunnel's rules, in cloudflared's two spellings: Cloudflare's API and the local file.

use super::hostname::Host;
use super::rule_list::RuleList;
use super::{Secret, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The fields of `originRequest` whose spelling differs between the API and the file.
const DURATIONS: [&str; 4] = [
    "connectTimeout",
    "tlsTimeout",
    "tcpKeepAlive",
    "keepAliveTimeout",
];

/// The `config` document of Cloudflare's API, without what Cloudflare adds to it or leaves empty.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Rules(Value);

impl Rules {
    /// Brings a document into one form, so that rules which mean the same compare equal.
    pub fn new(mut document: Value) -> Self {
        if let Some(fields) = document.as_object_mut() {
            fields.remove("warp-routing");
            fields.remove("__configuration_flags");
        }
        for rule in rules_in(&mut document) {
            if let Some(fields) = rule.as_object_mut() {
                fields.remove("id");
            }
        }
        remove_empty_fields(&mut document);
        document.sort_all_objects();
        Self(document)
    }

    /// The rules that answer every request with 404.
    pub fn none() -> Self {
        Self::new(json!({"ingress": [{"service": "http_status:404"}]}))
    }

    /// Whether replacing these rules would lose nothing.
    pub fn is_blank(&self) -> bool {
        is_empty(&self.0) || *self == Self::none()
    }

    /// Whether cloudflared does the same with either, however their settings are spelt.
    pub fn has_effect_of(&self, others: &Self) -> bool {
        self.in_effect() == others.in_effect()
    }

    /// Each rule with the settings that are in force for it, but for those that change nothing.
    fn in_effect(&self) -> Vec<Value> {
        let mut document = self.0.clone();
        let shared = self.0["originRequest"].as_object();
        for rule in rules_in(&mut document) {
            let mut settings = shared.cloned().unwrap_or_default();
            settings.extend(
                rule["originRequest"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            );
            settings.retain(|name, value| has_effect(name, value));
            if let Some(fields) = rule.as_object_mut() {
                fields.insert("originRequest".into(), settings.into());
            }
        }
        rules_in(&mut document).to_vec()
    }

    /// Whether these rules lead every hostname that `others` name to the same place, as strictly.
    pub fn can_replace(&self, others: &Self) -> bool {
        let is_plain = |rule: &Value| {
            let settings = rule["originRequest"].as_object();
            let mut names = settings.into_iter().flat_map(serde_json::Map::keys);
            rule["path"].is_null() && names.all(|name| name == "access")
        };
        let has_shared_login = !others.0["originRequest"]["access"].is_null();
        if has_shared_login || !others.in_effect().iter().all(is_plain) {
            return false;
        }

        let ours = self.list();
        let not_found = Self::none().list().ingress;
        others.list().ingress.iter().all(|theirs| {
            let host = Host::parse(Some(&theirs.hostname)).ok();
            let rule = host.and_then(|host| ours.rule_for(&host));
            let is_kept =
                rule.is_some_and(|rule| theirs.stands_in_for(rule) && rule.has_login_of(theirs));
            is_kept || not_found.contains(theirs)
        })
    }

    pub fn list(&self) -> RuleList {
        RuleList::deserialize(&self.0).unwrap_or_default()
    }

    pub fn document(&self) -> &Value {
        &self.0
    }

    pub fn digest(&self) -> String {
        digest(&[&self.0.to_string()], 16)
    }

    /// The rules as a cloudflared configuration file. JSON is YAML, and keeps users' text as text.
    pub fn file(&self, token: Option<&Secret>) -> String {
        let mut document = self.0.clone();
        spell_durations(&mut document);
        for rule in rules_in(&mut document) {
            spell_durations(rule);
        }
        if let Some(token) = token
            && let Some(fields) = document.as_object_mut()
        {
            fields.insert("token".into(), token.expose().into());
        }
        document.to_string()
    }
}

fn rules_in(document: &mut Value) -> &mut [Value] {
    match document.get_mut("ingress") {
        Some(Value::Array(rules)) => rules,
        _ => &mut [],
    }
}

/// Terraform writes every setting, with cloudflared's default where its user has chosen none.
fn has_effect(name: &str, value: &Value) -> bool {
    match name {
        // cloudflared reads these two and never uses them.
        "proxyAddress" | "proxyPort" => false,
        // The first default is edgepod's.
        "connectTimeout" => value != 10 && value != 30,
        "tlsTimeout" => value != 10,
        "tcpKeepAlive" => value != 30,
        "keepAliveTimeout" => value != 90,
        "keepAliveConnections" => value != 100,
        _ => value != false,
    }
}

/// The API takes seconds as a number; the file takes a number as nanoseconds.
fn spell_durations(rule_or_document: &mut Value) {
    let Some(origin_request) = rule_or_document.get_mut("originRequest") else {
        return;
    };
    for name in DURATIONS {
        if let Some(seconds) = origin_request.get_mut(name) {
            *seconds = format!("{seconds}s").into();
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || *value == json!({}) || *value == json!([])
}

/// A field that has only empty fields is empty too.
fn remove_empty_fields(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                remove_empty_fields(item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                remove_empty_fields(field);
            }
            fields.retain(|_, field| !is_empty(field));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cloudflare_adds_makes_no_difference() {
        let rule =
            json!({"id": "1", "service": "http_status:404", "originRequest": {"caPool": ""}});
        let listed = json!({"ingress": [rule], "warp-routing": {"enabled": true}});
        assert_eq!(Rules::new(listed), Rules::none());
    }

    #[test]
    fn only_settings_that_change_something_tell_rules_apart() {
        let rules = |shared: Value, of_rule: Value| {
            let rule = json!({"service": "http://web", "originRequest": of_rule});
            Rules::new(json!({"ingress": [rule], "originRequest": shared}))
        };
        let ours = rules(json!({"connectTimeout": 10}), json!({"noTLSVerify": true}));
        let insecure = || json!({"noTLSVerify": true});
        let cases = [
            (json!({}), insecure(), true),
            (
                insecure(),
                json!({"bastionMode": false, "proxyPort": 0}),
                true,
            ),
            (insecure(), json!({"noTLSVerify": false}), false),
            (
                json!({"connectTimeout": 30, "tlsTimeout": 10}),
                insecure(),
                true,
            ),
            (json!({"connectTimeout": 60}), insecure(), false),
            (json!({"bastionMode": true}), insecure(), false),
        ];
        for (shared, of_rule, expected) in cases {
            let theirs = rules(shared, of_rule);
            assert_eq!(ours.has_effect_of(&theirs), expected, "{theirs:?}");
        }
    }

    #[test]
    fn rules_are_replaced_only_by_ones_that_do_the_same() {
        let envoy = "http://127.0.0.1:17610";
        let ours = Rules::new(json!({"ingress": [{"service": envoy}]}));
        let login = json!({"access": {"required": true, "teamName": "a", "audTag": ["b"]}});
        let cases = [
            (json!({"service": envoy}), true),
            (json!({"service": "http://localhost:17610"}), true),
            (json!({"service": "http://nas:80"}), false),
            (json!({"service": envoy, "path": "/public"}), false),
            (json!({"service": envoy, "originRequest": login}), false),
            (
                json!({"service": envoy, "originRequest": {"httpHostHeader": "a"}}),
                false,
            ),
        ];
        for (mut rule, expected) in cases {
            rule["hostname"] = json!("app.example.com");
            let theirs = Rules::new(json!({"ingress": [rule, {"service": "http_status:404"}]}));
            assert_eq!(ours.can_replace(&theirs), expected, "{theirs:?}");
        }
    }

    #[test]
    fn the_file_spells_durations_with_a_unit() {
        let document = |seconds: Value| {
            let origin_request = json!({"connectTimeout": seconds, "keepAliveConnections": 3});
            json!({"originRequest": origin_request, "ingress": [{"originRequest": origin_request}]})
        };
        let file = Rules::new(document(json!(5))).file(None);
        let parsed: Value = serde_json::from_str(&file).unwrap();
        assert_eq!(parsed, document(json!("5s")));
    }
}
