//! Whole objects are read, and their rules and faults are held against tables.

use crate::model::matcher::PathMatch;
use crate::model::policy::{Demand, ForwardAuth, Template};
use crate::model::route::{Action, HeaderEdit, Rule};
use crate::model::upstream::Upstream;
use crate::translate::certificates::Readings;
use crate::translate::faults::Faults;
use crate::translate::inputs::Inputs;
use crate::translate::read::read;
use crate::translate::snapshot::Snapshot;
use itertools::Itertools;
use serde_json::{Value, json};
use std::sync::Arc;

const CLUSTER: &str = r#"
- {kind: IngressClass, metadata: {name: cloudflare}, spec: {controller: cloudflare.unmango.dev/ingress-controller}}
- {kind: GatewayClass, metadata: {name: cloudflare}, spec: {controllerName: cloudflare.unmango.dev/gateway-controller}}
- {kind: Service, metadata: {namespace: apps, name: web}, spec: {ports: [{port: 80}]}}
- {kind: Service, metadata: {namespace: edgepod-system, name: web}, spec: {ports: [{port: 80}]}}
- {kind: Secret, metadata: {namespace: apps, name: users}, stringData: {any: "ann:{SHA}qUqP5cyxm6YcTAhz05Hph5gvu9M="}}
- {kind: Secret, metadata: {namespace: infra, name: users}, stringData: {username: bob, password: test}}
- {kind: Secret, metadata: {namespace: apps, name: two}, stringData: {a: "", b: ""}}
"#;
const PASSWORD: &str = "basicAuth: {secret: users}";
const FORWARD: &str = "forwardAuth: {address: 'http://web.apps.svc/check'}";
const STRIP: &str = "stripPrefix: {prefixes: [/app]}";

struct Outcome {
    rules: Vec<Arc<Rule>>,
    /// One fault a line.
    faults: String,
}

impl Outcome {
    fn of(objects: &[Value]) -> Self {
        let mut all: Vec<Value> = serde_saphyr::from_str(CLUSTER).unwrap();
        all.extend_from_slice(objects);
        let mut snapshot = Snapshot::default();
        for object in &all {
            let collection = Snapshot::collection_of(object).unwrap();
            snapshot.insert_manifest(collection, object).unwrap();
        }
        let settings = json!({
            "namespace": "edgepod-system", "ownerId": "test", "originPorts": {"start": 1, "end": 9},
            "tunnelPerIngress": false, "claimClassless": false, "balanceServices": false,
            "logsRequests": false,
            "lan": {"httpPort": 80, "httpsPort": 443, "udpPorts": {"start": 1, "end": 9}},
        });
        let settings = &serde_json::from_value(settings).unwrap();

        // A first reading shows which Secrets are wanted.
        let draft = Inputs {
            snapshot: &snapshot,
            settings,
        };
        let mut readings = Readings::new();
        let directory = crate::translate::read::directory_of(draft);
        for reference in read(draft, &directory, &mut Faults::default())
            .findings
            .needs
            .references
        {
            let key = reference.key();
            let metadata = json!({"namespace": key.namespace, "name": key.name});
            let is_it =
                |object: &&Value| object["kind"] == "Secret" && object["metadata"] == metadata;
            let reading = reference.read(all.iter().find(is_it), None);
            readings.insert(reference, reading);
        }
        snapshot.readings = Arc::new(readings);

        let mut faults = Faults::default();
        let offers = read(
            Inputs {
                snapshot: &snapshot,
                settings,
            },
            &directory,
            &mut faults,
        )
        .offers;
        Self {
            rules: offers
                .iter()
                .flat_map(|offer| offer.rules().to_vec())
                .collect(),
            faults: faults.into_set().iter().map(|(_, fault)| fault).join("\n"),
        }
    }

    /// An Ingress that names a Middleware of each spec, in order. They are called `m0`, `m1`, ...
    fn of_specs(specs: &[&str], waivers: &str) -> Self {
        let mut objects = Vec::new();
        let mut names = Vec::new();
        for (number, spec) in specs.iter().enumerate() {
            objects.push(middleware("apps", &format!("m{number}"), spec));
            names.push(format!("apps-m{number}@kubernetescrd"));
        }
        let mut ingress = ingress("/", &format!("router.middlewares: '{}'", names.join(", ")));
        ingress["metadata"]["annotations"]["cloudflare.unmango.dev/ignore"] = waivers.into();
        objects.push(ingress);
        Self::of(&objects)
    }

    fn rule(&self) -> &Rule {
        self.rules.last().unwrap()
    }

    fn upstream(&self) -> &Upstream {
        let Action::Forward(forward) = &self.rule().action else {
            panic!("{:?}", self.rule());
        };
        forward.destinations[0].upstream.as_ref().unwrap()
    }

    fn forward_auth(&self) -> &ForwardAuth {
        match &*self.rule().demands()[0] {
            Demand::Forward(auth) => auth,
            other => panic!("{other:?}: {}", self.faults),
        }
    }

    fn verdict(&self) -> &'static str {
        let demands = self.rule().demands();
        if demands.iter().any(|demand| **demand == Demand::Unmet) {
            "closed"
        } else if demands.is_empty() {
            "open"
        } else {
            "guarded"
        }
    }

    /// An empty `fault` means that there must be none.
    #[track_caller]
    fn assert(&self, verdict: &str, fault: &str, case: impl std::fmt::Debug) {
        let faults = &self.faults;
        assert_eq!(self.verdict(), verdict, "{case:?}: {faults}");
        assert_eq!(faults.is_empty(), fault.is_empty(), "{case:?}: {faults}");
        assert!(faults.contains(fault), "{case:?}: {faults}");
    }
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{text}}}")).unwrap()
}

fn middleware(namespace: &str, name: &str, spec: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"kind": "Middleware", "metadata": metadata, "spec": yaml(spec)})
}

/// A name with no slash gets Traefik's prefix.
fn metadata(name: &str, annotations: &str) -> Value {
    let mut metadata = json!({"namespace": "apps", "name": name, "annotations": {}});
    for (name, value) in yaml(annotations).as_object().unwrap() {
        let prefix = if name.contains('/') {
            ""
        } else {
            super::PREFIX
        };
        metadata["annotations"][format!("{prefix}{name}")] = value.clone();
    }
    metadata
}

fn ingress(path: &str, annotations: &str) -> Value {
    let backend = yaml("service: {name: web, port: {number: 80}}");
    let path = json!({"path": path, "pathType": "ImplementationSpecific", "backend": backend});
    let rule = json!({"host": "app.example.com", "http": {"paths": [path]}});
    let spec = json!({"ingressClassName": "cloudflare", "rules": [rule]});
    json!({"kind": "Ingress", "metadata": metadata("app", annotations), "spec": spec})
}

fn service(annotations: &str) -> Value {
    let spec = yaml("ports: [{port: 80}]");
    json!({"kind": "Service", "metadata": metadata("web", annotations), "spec": spec})
}

#[test]
#[rustfmt::skip]
fn a_middleware_is_honoured_or_reported_and_a_guard_is_never_dropped() {
    let cases = [
        (PASSWORD, "guarded", ""),
        ("basicAuth: {secret: users, realm: null}", "guarded", ""),
        ("basicAuth: {secret: gone}", "closed", "Secret apps/gone does not exist"),
        ("basicAuth: {secret: two}", "closed", "must have one key"),
        ("basicAuth: {}", "closed", "name a Secret"),
        ("basicAuth: {secret: [users]}", "closed", "field secret is not valid"),
        ("basicAuth: {secret: users, onlyUsers: [ann]}", "closed", "list Middleware/m0:onlyUsers in"),
        ("basicAuth: {secret: users, headerField: a b}", "closed", "no header's name"),
        (FORWARD, "guarded", ""),
        ("forwardAuth: {address: 'http://127.0.0.1:9901'}", "closed", "local to the node"),
        ("forwardAuth: {address: web}", "closed", "cannot be called"),
        ("forwardAuth: {address: 'http://web', forwardBody: true}", "closed", "forwardBody is not honoured"),
        ("forwardAuth: {address: 'https://web:80', tls: {caSecret: gone}}", "closed", "apps/gone does not exist"),
        ("forwardAuth: {address: 'https://web:80', tls: {pin: x}}", "closed", "field tls.pin is not"),
        ("forwardAuth: {address: 'http://web', authResponseHeadersRegex: (}", "closed", "not a regular expression"),
        ("ipWhiteList: {sourceRange: [10.0.0.0/8], ipStrategy: {depth: 2}}", "guarded", ""),
        ("ipAllowList: {sourceRange: [10.0.0.0/8], rejectStatusCode: 404}", "guarded", "list Middleware/m0:rejectStatusCode in"),
        ("ipAllowList: {sourceRange: [10.0.0.0/33]}", "closed", "no address or range"),
        ("ipAllowList: {}", "closed", "empty"),
        ("headers: {allowedHosts: [App.example.com]}", "open", ""),
        ("headers: {allowedHosts: [other.example.com]}", "closed", "does not list app.example.com"),
        ("headers: {allowedHosts: [other.example.com], isDevelopment: true}", "open", ""),
        ("headers: {customRequestHeaders: {a: \"\\0\"}}", "closed", "control characters"),
        ("headers: {contentSecurityPolicy: \"a;\\nb\\n\"}", "open", ""),
        ("headers: {sslHost: a}", "open", "sslHost is not honoured"),
        ("rateLimit: {average: 5, period: 60, sourceCriterion: {requestHeaderName: CF-Connecting-IP}}", "open", ""),
        ("rateLimit: {average: 5, redis: {}}", "open", "redis is not honoured"),
        ("rateLimit: {average: 5, period: soon}", "closed", "period is not valid"),
        ("redirectScheme: {scheme: https, port: '8443'}", "open", "port is not honoured"),
        ("redirectRegex: {regex: '(?!a)', replacement: b}", "closed", "not a regular expression"),
        ("errors: {status: ['500-599'], query: '/{status}', service: {name: web, port: 80}}", "open", ""),
        ("errors: {status: ['401'], query: '/in?rd={url}', service: {name: web, port: 80}}", "open", "authSigninURL"),
        ("errors: {status: ['404'], service: {name: web, namespace: edgepod-system, port: 80}}", "open", "ReferenceGrant"),
        ("retry: {attempts: 0}", "closed", "attempts is not valid"),
        ("compress: {}", "open", ""),
        ("inFlightReq: {amount: 1}", "open", "use rateLimit"),
        ("digestAuth: {secret: users}", "closed", "use basicAuth"),
        ("plugin: {crowdsec: {}}", "closed", "list Middleware/m0 in"),
        ("oidc: {}", "closed", "type oidc is not honoured"),
        ("", "closed", "exactly one type"),
        ("compress: {}, basicAuth: {secret: users}", "closed", "exactly one type"),
        ("chain: {middlewares: [{name: m0}]}", "closed", "includes itself"),
        ("chain: {middlewares: [{name: gone}]}", "closed", "Middleware apps/gone does not exist"),
        ("chain: {middlewares: [{name: auth@file}]}", "closed", "list Middleware/auth@file in"),
    ];
    for (spec, verdict, fault) in cases {
        Outcome::of_specs(&[spec], "").assert(verdict, fault, spec);
    }
}

#[test]
#[rustfmt::skip]
fn order_and_waivers_count() {
    let redirect = "redirectRegex: {regex: a, replacement: b}";
    let cors = "headers: {accessControlAllowOriginList: ['*']}";
    let list = "ipAllowList: {sourceRange: [10.0.0.0/8], rejectStatusCode: 404}";
    let cases: [(&[&str], _, _, _); 10] = [
        (&[FORWARD, STRIP], "", "guarded", ""),
        (&[STRIP, PASSWORD], "", "guarded", ""),
        (&[STRIP, FORWARD], "", "closed", "list Middleware/m1:order in"),
        (&[STRIP, FORWARD], "Middleware/m1:order", "guarded", ""),
        (&[redirect, cors, PASSWORD], "", "guarded", ""),
        (&[PASSWORD, redirect], "", "guarded", "after a login"),
        (&[PASSWORD, cors], "", "guarded", "preflight"),
        (&[list], "Middleware/m0:rejectStatusCode", "guarded", ""),
        (&[list], "Middleware/m0", "open", ""),
        (&["plugin: {}", PASSWORD], "Middleware/m0", "guarded", ""),
    ];
    for (specs, waivers, verdict, fault) in cases {
        Outcome::of_specs(specs, waivers).assert(verdict, fault, specs);
    }
}

#[test]
fn chains_that_double_at_each_level_are_cut_short() {
    let mut objects = vec![middleware("apps", "c40", "compress: {}")];
    for level in 0..40 {
        let next = format!("{{name: c{}}}", level + 1);
        let spec = format!("chain: {{middlewares: [{next}, {next}]}}");
        objects.push(middleware("apps", &format!("c{level}"), &spec));
    }
    objects.push(ingress("/", "router.middlewares: apps-c0@kubernetescrd"));
    Outcome::of(&objects).assert("closed", "may have 64 Middlewares", "");
}

#[test]
fn another_namespace_lends_only_what_a_tenant_could_have_or_what_it_shares() {
    let into_node = "forwardAuth: {address: 'http://127.0.0.1:4180'}";
    let token = "headers: {customRequestHeaders: {Authorization: Bearer x}}";
    let chain = "chain: {middlewares: [{name: member}]}";
    let scheme = "headers: {customRequestHeaders: {X-Forwarded-Proto: https}}";
    // The last two are the verdicts without the namespace's consent, and with it.
    let cases = [
        ("infra", scheme, "open", "open"),
        ("infra", FORWARD, "guarded", "guarded"),
        ("edgepod-system", FORWARD, "guarded", "guarded"),
        ("infra", PASSWORD, "closed", "guarded"),
        ("infra", chain, "closed", "guarded"),
        ("infra", token, "closed", "open"),
        ("edgepod-system", into_node, "closed", "guarded"),
    ];
    for (namespace, spec, without, with) in cases {
        let name = format!("router.middlewares: {namespace}-lent@kubernetescrd");
        let user = ingress("/", &name);
        let member = middleware(namespace, "member", PASSWORD);
        let lent = middleware(namespace, "lent", spec);
        let mut shared = lent.clone();
        shared["metadata"]["annotations"] = yaml("cloudflare.unmango.dev/shared: 'true'");
        let grant = yaml(&format!(
            "kind: ReferenceGrant, metadata: {{namespace: {namespace}, name: grant}}, spec: {{\
             from: [{{group: networking.k8s.io, kind: Ingress, namespace: apps}}], \
             to: [{{group: traefik.io, kind: Middleware, name: lent}}]}}"
        ));
        let outcome =
            |more: &[Value]| Outcome::of(&[&[user.clone(), member.clone()], more].concat());

        let cure = if without == with {
            ""
        } else {
            "shared: \"true\""
        };
        outcome(std::slice::from_ref(&lent)).assert(without, cure, spec);
        outcome(&[shared]).assert(with, "", spec);
        outcome(&[lent, grant]).assert(with, "", spec);
    }
}

#[test]
fn a_chain_does_not_share_what_is_not_its_own() {
    let mut chain = middleware(
        "other",
        "chain",
        "chain: {middlewares: [{name: auth, namespace: infra}]}",
    );
    chain["metadata"]["annotations"] = yaml("cloudflare.unmango.dev/shared: 'true'");
    let user = ingress("/", "router.middlewares: other-chain@kubernetescrd");
    let outcome = Outcome::of(&[user, chain, middleware("infra", "auth", PASSWORD)]);
    outcome.assert("closed", "Middleware infra/auth: it reads a Secret", "");
}

#[test]
#[rustfmt::skip]
fn an_annotation_is_honoured_or_reported() {
    let cases = [
        ("router.entrypoints: 'web, websecure'", "open", ""),
        ("router.entrypoints: 'vpn,websecure'", "open", ""),
        ("router.entrypoints: vpn", "closed", "may have been private"),
        ("router.entrypoints: vpn, cloudflare.unmango.dev/lan: only", "open", ""),
        ("router.entrypoints: vpn, cloudflare.unmango.dev/ignore: router.entrypoints", "open", ""),
        ("router.tls.options: apps-mtls@kubernetescrd", "closed", "client certificates"),
        ("router.tls.certresolver: le", "open", "spec.tls"),
        ("router.tls.domains.0.main: example.com", "open", "spec.tls"),
        ("router.priority: '10'", "open", "narrowest path"),
        ("router.tls: maybe", "open", "write \"true\""),
        ("router.middlewares: ''", "open", ""),
        ("router.Middlewares: apps-gone@kubernetescrd", "closed", "Middleware apps/gone does not exist"),
        ("router.middlewares: auth", "closed", "NAMESPACE-NAME@kubernetescrd"),
        ("router.midlewares: apps-auth@kubernetescrd", "closed", "nearest is traefik.ingress.kubernetes.io/router.middlewares"),
        ("service.serversscheme: https", "open", "only on the Service"),
        ("whitelist-source-range: 10.0.0.0/8", "closed", "since version 1"),
        ("rule-type: PathPrefixStrip", "open", "since version 1"),
    ];
    for (annotations, verdict, fault) in cases {
        Outcome::of(&[ingress("/", annotations)]).assert(verdict, fault, annotations);
    }
}

#[test]
fn what_was_served_only_with_tls_redirects_to_it() {
    let cases = [
        ("router.entrypoints: websecure", Some(308)),
        ("router.tls: 'true'", Some(308)),
        ("router.tls: 'false'", None),
        ("router.entrypoints: web", None),
        ("router.entrypoints: 'web,websecure'", None),
    ];
    for (annotations, expected) in cases {
        let outcome = Outcome::of(&[ingress("/", annotations)]);
        let policy = outcome.rule().policy.as_ref();
        assert_eq!(
            policy.and_then(|policy| policy.https_redirect),
            expected,
            "{annotations}"
        );
    }
}

#[test]
fn the_plain_half_of_a_pair_of_ingresses_loses_the_tie() {
    let redirect = "router.middlewares: apps-https@kubernetescrd";
    let both = "router.middlewares: 'apps-https@kubernetescrd,apps-auth@kubernetescrd'";
    let cases = [
        ("router.entrypoints: web", true),
        (redirect, true),
        (both, false),
        ("router.entrypoints: websecure", false),
    ];
    for (annotations, loses) in cases {
        let outcome = Outcome::of(&[
            ingress("/", annotations),
            middleware("apps", "https", "redirectScheme: {scheme: https}"),
            middleware("apps", "auth", PASSWORD),
        ]);
        assert_eq!(outcome.rule().created == i64::MAX, loses, "{annotations}");
    }
}

#[test]
fn a_guard_takes_every_path_that_it_took_in_traefik() {
    use PathMatch::{Exact, Regex, Segments, StartsWith};
    let guard = "router.middlewares: apps-auth@kubernetescrd";
    let pattern = &format!("{guard}, router.pathmatcher: PathRegexp");
    let closed = |prefix| Regex(format!("(?i)^{prefix}.*"));
    // The last says whether the path is served.
    let cases = [
        (
            "/admin",
            "router.tls: 'true'",
            Segments("/admin".into()),
            true,
        ),
        ("/admin", guard, StartsWith("/admin".into()), true),
        ("/admin/", guard, Segments("/admin".into()), true),
        ("/", guard, Segments(String::new()), true),
        (
            "/admin",
            "router.pathmatcher: Path",
            Exact("/admin".into()),
            true,
        ),
        (
            "/a/[0-9]+",
            pattern,
            Regex(".*(?:/a/[0-9]+).*".into()),
            true,
        ),
        ("/admins?(", pattern, closed("/admin"), false),
        ("/admin/{id}", guard, closed("/admin"), false),
        ("/admin/.*", guard, closed("/admin/"), false),
    ];
    for (path, annotations, expected, is_served) in cases {
        let outcome = Outcome::of(&[
            ingress(path, annotations),
            middleware("apps", "auth", PASSWORD),
        ]);
        assert_eq!(outcome.rule().matcher.path, expected, "{path}");
        assert_eq!(
            matches!(outcome.rule().action, Action::Forward(_)),
            is_served,
            "{path}"
        );
        assert_eq!(outcome.faults.is_empty(), is_served, "{path}");
    }
}

#[test]
fn header_edits_keep_their_place_around_a_forward_auth() {
    let outcome = Outcome::of_specs(
        &[
            "headers: {customRequestHeaders: {X-User: '', X-Role: '', X-App: a}, customResponseHeaders: {X-A: first}}",
            "forwardAuth: {address: 'http://web', authResponseHeaders: [X-User], authResponseHeadersRegex: ^X-Ro}",
            "headers: {customRequestHeaders: {X-App: b}, customResponseHeaders: {X-A: second}}",
        ],
        "",
    );
    let set = |name: &str, value: &str| HeaderEdit::Set(name.into(), value.into());
    assert_eq!(outcome.rule().edits.request, [set("x-app", "b")]);
    assert_eq!(outcome.rule().edits.response, [set("x-a", "first")]);
    let shown = [("x-app", "a"), ("x-role", ""), ("x-user", "")];
    let shown = shown.map(|(name, value)| (name.to_owned(), Template::text(value)));
    assert_eq!(outcome.forward_auth().added_headers, shown);
}

#[test]
fn a_services_annotations_shape_its_rules() {
    let behind = |annotations| {
        let auth = middleware("apps", "auth", PASSWORD);
        Outcome::of(&[ingress("/", ""), service(annotations), auth])
    };
    assert_eq!(behind("").rule().policy, None);
    assert!(
        behind("service.serversscheme: https")
            .upstream()
            .transport
            .tls
            .is_some()
    );
    assert!(
        behind("service.serversscheme: h2c")
            .upstream()
            .transport
            .http2
    );
    let cases = [
        (
            "service.middlewares: apps-auth@kubernetescrd",
            "guarded",
            "",
        ),
        (
            "router.middlewares: apps-auth@kubernetescrd",
            "closed",
            "only on an Ingress",
        ),
        (
            "service.serverstransport: apps-own@kubernetescrd",
            "open",
            "Service apps/web: ",
        ),
        ("service.sticky.cookie.name: a;b", "open", "write letters"),
    ];
    for (annotations, verdict, fault) in cases {
        behind(annotations).assert(verdict, fault, annotations);
    }
    for (annotations, is_sticky) in [
        ("service.sticky.cookie: 'true'", true),
        ("service.sticky.cookie.name: id", true),
        (
            "service.sticky.cookie: 'false', service.sticky.cookie.name: id",
            false,
        ),
    ] {
        let policy = behind(annotations).rule().policy.clone();
        assert_eq!(
            policy.is_some_and(|policy| policy.affinity.is_some()),
            is_sticky
        );
    }
}

#[test]
fn a_route_names_middlewares_in_its_filters() {
    let filters = |name| {
        let named = format!("{{group: traefik.io, kind: Middleware, name: {name}}}");
        format!("filters: [{{type: ExtensionRef, extensionRef: {named}}}]")
    };
    let backend = "backendRefs: [{name: web, port: 80}]";
    let on_backend = format!(
        "backendRefs: [{{name: web, port: 80, {}}}]",
        filters("auth")
    );
    let annotation = "router.middlewares: apps-auth@kubernetescrd";
    let cases = [
        (format!("{}, {backend}", filters("auth")), "", "guarded", ""),
        (
            format!("{}, {backend}", filters("gone")),
            "",
            "closed",
            "apps/gone does not exist",
        ),
        (on_backend, "", "closed", "make it a filter of the rule"),
        (backend.into(), annotation, "closed", "only on an Ingress"),
    ];
    let gateway = yaml(
        "kind: Gateway, metadata: {namespace: apps, name: web}, \
         spec: {gatewayClassName: cloudflare, listeners: [{name: http, port: 80, protocol: HTTP}]}",
    );
    for kind in ["HTTPRoute", "GRPCRoute"] {
        for (rule, annotations, verdict, fault) in &cases {
            let spec = yaml(&format!(
                "parentRefs: [{{name: web}}], hostnames: [app.example.com], rules: [{{{rule}}}]"
            ));
            let route =
                json!({"kind": kind, "metadata": metadata("app", annotations), "spec": spec});
            let objects = [gateway.clone(), route, middleware("apps", "auth", PASSWORD)];
            Outcome::of(&objects).assert(verdict, fault, rule);
        }
    }
}
