//! Requests are tried against a lineup here as Envoy would try them.

use super::{Step, lineup};
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch, TextMatch};
use crate::model::path_set::PathSet;
use crate::model::policy::{Answer, Demand, Passwords, Rewrite, Template};
use crate::model::route::{Action, ClosedPaths, Forward, Guard, Route, Rule};
use crate::model::{Key, Kind, pattern};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;
use std::collections::HashMap;
use std::sync::Arc;

/// Reads a route such as `/admin closed`. A path that begins with `=` is exact, one with `^` is any
/// start, and one with `~` is a regular expression.
fn route(written: &str) -> Route {
    let mut words = written.split(' ');
    let path = match words.next().unwrap().split_at(1) {
        ("=", path) => PathMatch::Exact(path.into()),
        ("^", path) => PathMatch::StartsWith(path.into()),
        ("~", pattern) => PathMatch::Regex(pattern.into()),
        (_, path) => PathMatch::segments(&format!("/{path}")),
    };
    let words: Vec<&str> = words.collect();
    let is_guests = words.contains(&"guest");
    let mut rule = Rule::new(
        Key::new(if is_guests { "blog" } else { "shop" }, "app").of(Kind::Ingress),
        0,
        Matcher::for_path(path),
        Action::Forward(Forward::default()),
    );
    for word in &words {
        match *word {
            "closed" => rule.action = Action::Respond(404),
            "dropped" => {
                rule.policy_mut().answer = Some(Answer {
                    status: 500,
                    location: None,
                    body: None,
                });
            }
            "down" => rule.action = Action::Respond(500),
            "password" => {
                let demand = Demand::Password(Passwords::default());
                rule.policy_mut().demands.push(Arc::new(demand));
            }
            "rewritten" => rule.policy_mut().rewrites.push(Rewrite {
                pattern: "^/static".into(),
                replacement: Template::text("/files/"),
            }),
            "POST" => rule.matcher.method = Some("POST".into()),
            within if within.starts_with('/') => rule.matcher.within = Some(within.into()),
            _ => {}
        }
    }
    Route {
        is_shared: is_guests,
        is_guests,
        is_closed: words.contains(&"closed"),
        ..Route::new(Host::any(), Arc::new(rule))
    }
}

#[derive(Default)]
struct Website {
    login: Option<Guard>,
    routes: Vec<Route>,
}

impl Website {
    fn new(written: &[&str]) -> Self {
        Self {
            login: None,
            routes: written.iter().copied().map(route).collect(),
        }
    }

    fn with_login(mut self, paths: &str, bypass: &str) -> Self {
        self.login = Some(Guard {
            team_domain: String::new(),
            audience: "login".into(),
            keys: String::new(),
            paths: path_set(paths, bypass),
        });
        self
    }

    fn visitor(&self) -> Visitor<'_> {
        Visitor {
            steps: lineup(self.login.as_ref(), &Vec::from_iter(&self.routes)),
            compiled: HashMap::new(),
        }
    }

    /// Each of `expected` is an outcome, and the targets of GET requests that must have it.
    #[track_caller]
    fn check(&self, expected: &[(&str, &str)]) {
        let mut visitor = self.visitor();
        for (outcome, targets) in expected {
            for target in targets.split_whitespace() {
                assert_eq!(visitor.ask("GET", target), *outcome, "{target}");
            }
        }
    }
}

fn path_set(paths: &str, bypass: &str) -> PathSet {
    let list = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
    PathSet::new(&list(paths), &list(bypass))
}

struct Visitor<'a> {
    steps: Vec<Step<'a>>,
    compiled: HashMap<String, Regex>,
}

impl Visitor<'_> {
    fn ask(&mut self, method: &str, target: &str) -> String {
        let mut matches = |pattern: &str, text: &str| {
            let regex = self.compiled.entry(pattern.into()).or_insert_with(|| {
                pattern::check(pattern).unwrap();
                pattern::compile(&format!("^(?:{pattern})$")).unwrap()
            });
            regex.is_match(text.as_bytes())
        };
        let path = target.split('?').next().unwrap();
        let is_under = |wider: &PathMatch| wider.may_cover(&PathMatch::Exact(path.into()));
        let step = self.steps.iter().find(|step| {
            let matcher = &step.route.rule.matcher;
            let by_path = match &matcher.path {
                PathMatch::Regex(pattern) => matches(pattern, path),
                other => is_under(other),
            };
            let within = PathMatch::segments(matcher.within.as_deref().unwrap_or_default());
            let by_headers = matcher.headers.iter().all(|(_, value)| match value {
                TextMatch::Exact(wanted) => wanted == method,
                TextMatch::Regex(pattern) => matches(pattern, target),
            });
            let by_method = matcher
                .method
                .as_ref()
                .is_none_or(|wanted| wanted == method);
            by_path && is_under(&within) && by_headers && by_method
        });
        let Some(step) = step else {
            return "404".into();
        };
        match step.route.rule.action {
            Action::Respond(status) => status.to_string(),
            _ if step.login.is_some() => "login".into(),
            _ if !step.route.rule.demands().is_empty() => "password".into(),
            _ => "open".into(),
        }
    }
}

#[test]
fn a_host_that_is_guarded_alike_throughout_has_only_its_routes() {
    let websites = [
        Website::new(&["/", "/admin", "~/a/.*x"]),
        Website::new(&["/ password", "/admin password"]),
        Website::new(&["/ closed", "/admin closed"]),
        Website::new(&["/", "/admin"]).with_login("", ""),
        // No request gets as far as the second.
        Website::new(&["/", "/ closed"]),
    ];
    for website in websites {
        assert_eq!(website.visitor().steps.len(), website.routes.len());
    }
}

#[test]
fn other_spellings_of_a_guarded_prefix_are_refused() {
    Website::new(&["/", "/admin closed", "/a/b password"]).check(&[
        ("404", "/admin /admin//x /admin/a%2Fb"),
        (
            "400",
            "//admin /admin%2Fusers /%2Fadmin /%5cadmin /admin%5Cx /ADMIN/x /admin;x",
        ),
        (
            "400",
            "/admin;x/y /;x/admin /admin. /admin%20 /admin%09/x /.%2Fadmin /%252e/admin",
        ),
        (
            "400",
            "/%2561dmin /%2541dmin /admin%252Fx /admin%3Fx /admin%23 /admin%2500.png",
        ),
        (
            "400",
            "//evil.test/admin //admin?x=1 /a//b /a;v=1/b /a%2Fb/c /a./b",
        ),
        (
            "400",
            "/x/..%2Fadmin /x%2F..%2Fadmin /x/%252e%252e/admin /x/..%3B/admin /x/..%20/admin",
        ),
        (
            "open",
            "/ //x /administrator /admin.js /x/admin /x//admin /a/bc /api/v4/projects/a%2Fb",
        ),
        (
            "open",
            "/x?y=//admin /x?y=/../admin /x;y /compare/a..b /x/..y /Wait... /x%2Fadmin",
        ),
    ]);
}

#[test]
fn a_policys_error_is_fenced_and_a_missing_backends_is_not() {
    Website::new(&["/", "/admin dropped", "/blog down"])
        .check(&[("400", "//admin"), ("open", "//blog")]);
}

#[test]
fn exact_and_regex_paths_are_spelt_out_too() {
    Website::new(&[
        "/",
        "=/metrics password",
        "^/priv password",
        r"~/users/[0-9]+/(edit|drop) password",
        r"~.*\.php password",
        "~(?i)/api(/|$)(.*) password",
        "=/a%40b password",
    ])
    .check(&[
        (
            "password",
            "/metrics /private /users/1/edit /x.php /API/x /a%40b",
        ),
        (
            "400",
            "/metrics/ /Metrics /metrics;x /metrics%2F //private /PRIVATE /a@b",
        ),
        (
            "400",
            "/users//1/edit /users/%2531/drop /users/1;x/EDIT/ /x.PHP /x.php. /x%252ephp",
        ),
        ("400", "//api /api;x /api%2Fx"),
        (
            "open",
            "/metrics/x /users/j%C3%BCrgen/edit /users/1/view /x?y=.php /a%2Fb /apiary",
        ),
    ]);
}

#[test]
fn an_anchor_within_a_pattern_still_anchors() {
    Website::new(&["/", "~(?i)^.*?(?:^/first|/second).* password"]).check(&[
        ("password", "/first /x/second"),
        ("400", "//first //host/first /x%2Fsecond"),
        ("open", "/x/first /x//first"),
    ]);
}

#[test]
fn a_pattern_too_large_to_spell_out_is_fenced_roughly() {
    Website::new(&["/", "~/keys/[a-z0-9_-]{1,900} password"]).check(&[
        ("password", "/keys/a"),
        ("400", "//keys/a /keys/A /keys/a/ /keys/a;x /keys%2Fa"),
        ("open", "/keys/a/b /keys/a.b /Other//"),
    ]);
}

#[test]
fn an_open_path_does_not_lead_out() {
    Website::new(&[
        "/ password",
        "/public",
        "~/api/.*",
        r"~/[^/]+\.css",
        "^/static rewritten",
    ])
    .check(&[
        ("password", "/x //public /PUBLIC /x%2Fy"),
        (
            "400",
            "/public/..%2Fadmin /public/..%5Cadmin /api/a%2F..%2F..%2Fadmin /static../admin",
        ),
        ("400", "/admin;.css /admin%3F.css /admin%2Fx.css"),
        (
            "open",
            "/public//x /public/a%2Fb /api/a%2Fb /a%20b.css /static/Wait...",
        ),
    ]);
}

#[test]
fn a_fence_is_as_narrow_as_the_guard() {
    let website = Website::new(&["/", "/ /secret password", "/posts POST password"]);
    website.check(&[
        ("password", "/secret/x"),
        ("400", "//secret"),
        ("open", "/posts //posts"),
    ]);
    assert_eq!(website.visitor().ask("POST", "//posts"), "400");
}

#[test]
fn a_guests_guard_leaves_the_owners_paths_alone() {
    Website::new(&[
        "/",
        "/APP guest closed",
        "/blog guest",
        "/blog/admin guest closed",
    ])
    .check(&[
        (
            "open",
            "/app /x/..%2Fy //blog/admin /BLOG/admin /blog/a%2Fb",
        ),
        ("400", "/blog//admin /blog/Admin /blog/x/..%2Fadmin"),
    ]);
    Website::new(&["/admin closed", "/ guest"]).check(&[("400", "//admin /x/..%2Fadmin")]);
}

#[test]
fn a_guest_with_many_routes_leaves_them_alone_too() {
    let mut written = vec!["/blog guest"; 1500];
    written.extend(["/blog/admin guest closed", "~/p/[^/]+/x", "/"]);
    Website::new(&written).check(&[("open", "/p/a%2Fb/x /x/..%2Fy"), ("400", "/blog//admin")]);
}

#[test]
fn a_login_holds_on_its_paths_whichever_route_takes_them() {
    let routes = ["/", "/admin/app", r"~/.*\.png", "^/adm", "=/admin/hook"];
    let website = Website::new(&routes).with_login("/admin /admin/hook/keys", "/admin/hook");
    website.check(&[
        (
            "login",
            "/admin /admin?x /admin/app /admin/a.png /admin/hook/keys /admin/hooks",
        ),
        (
            "open",
            "/ /a.png /administrator /admin/hook /admin/hook/a.png /admin/hook/a%2Fb",
        ),
        (
            "400",
            "//admin /admin;x /Admin/a.png /admin/hook//keys /admin/hook/..%2Fapp",
        ),
    ]);
    // No route leads to a guarded path, but the backend has them.
    let website = Website::new(&["/api"]).with_login("", "/api");
    website.check(&[("open", "/api/x"), ("400", "/api/..%2Fadmin")]);
}

#[test]
fn closed_paths_are_cut_out_of_a_route() {
    let mut website = Website::new(&["/"]);
    website.routes[0].closed_paths = Some(ClosedPaths {
        paths: Arc::new(path_set("/admin", "/admin/hook")),
        status: 403,
    });
    website.check(&[
        ("403", "/admin /admin/x"),
        ("open", "/ /admin/hook"),
        ("400", "//admin /admin/hook/..%2Fx"),
    ]);
}

#[test]
fn a_host_of_many_routes_is_fenced_without_comparing_them_all() {
    let mut written: Vec<String> = (0..1500).map(|number| format!("/page{number}")).collect();
    written.extend(["/".into(), "/admin closed".into()]);
    let website = Website::new(&Vec::from_iter(written.iter().map(String::as_str)));
    assert_eq!(website.visitor().steps.len(), written.len() + 2);
    website.check(&[
        ("400", "//admin /page1000/..%2Fadmin"),
        ("open", "/page7//x"),
    ]);
}

/// What a backend makes of a path, if it has the habits that `random` picks.
fn fold(path: &str, random: &mut fastrand::Rng) -> String {
    let mut path = path.to_owned();
    for _ in 0..random.usize(..=2) {
        path = percent_decode_str(&path).decode_utf8_lossy().into();
    }
    if random.bool() {
        path = path.replace('\\', "/").to_lowercase();
    }
    if random.bool() {
        path.truncate(path.find('?').unwrap_or(path.len()));
    }
    let drops_parameters = random.bool();
    let trims = random.bool();
    let mut segments = Vec::new();
    for mut segment in path.split('/') {
        if drops_parameters {
            segment = segment.split(';').next().unwrap();
        }
        if trims && segment.trim_end() != ".." {
            segment = segment.trim_end_matches(['.', ' ']);
        }
        match segment.trim_end() {
            ".." => drop(segments.pop()),
            "" | "." => {}
            _ => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}

#[test]
fn no_random_spelling_takes_an_open_route_to_a_guarded_path() {
    let names = ["a", "b", "A", "%2561", "x.css", ".", "..", "%252e%252e", ""];
    let endings = ["", "", "", "", ".", "%20", ";", ";b", "%3B", "%3F"];
    let slashes = ["/", "/", "/", "%2F", "%5c", "%252f"];
    let paths = [
        "/",
        "/a",
        "/b",
        "/a/b",
        "/a/a",
        "=/a",
        "=/b/a",
        "^/b",
        "~/[ab]/b",
        "~/b/.*",
        r"~/a/[^/]+\.css",
    ];
    let mut random = fastrand::Rng::with_seed(14);
    let mut refused = 0;
    for _ in 0..60 {
        let mut written = Vec::new();
        for path in random.choose_multiple(paths, 4) {
            written.push(format!(
                "{path} {}",
                random.choice(["open", "password"]).unwrap()
            ));
        }
        let website = Website::new(&Vec::from_iter(written.iter().map(String::as_str)));
        let mut visitor = website.visitor();
        for _ in 0..600 {
            let mut path = String::from("/");
            for _ in 0..random.usize(1..=4) {
                path += random.choice(names).unwrap();
                path += random.choice(endings).unwrap();
                path += random.choice(slashes).unwrap();
            }
            path += random.choice(names).unwrap();
            let outcome = visitor.ask("GET", &path);
            refused += usize::from(outcome == "400");
            let folded = fold(&path, &mut random).replace('?', "%3F");
            // `/b/.*` opens `/b/` in so many words, whatever a backend makes of its final slash.
            if outcome == "open" && visitor.ask("GET", &format!("{folded}/")) != "open" {
                let for_folded = visitor.ask("GET", &folded);
                assert_ne!(for_folded, "password", "{path} as {folded} in {written:?}");
            }
        }
    }
    assert!(refused > 1000, "{refused}");
}
