//! Cases, made of twists. Each twist is tried alone, and then random ones together.

use super::case::{Case, Ending, Framing, Message};
use fastrand::Rng;

const METHODS: [&str; 13] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "PROPFIND",
    "REPORT",
    "MKCALENDAR",
    "PURGE",
    "VERSION-CONTROL",
    "FROBNICATE",
];
const TARGETS: &[&str] = &[
    "/a%20b",
    "/a%2Fb",
    "/a%2fb",
    "//a//b/",
    "/%41%7e",
    "/%25%32",
    "/%C3%A9",
    "/%FF",
    "/a;b=c",
    "/a:b@c",
    "/a+b=c&d",
    "/a,b!$'()*",
    "/a[1]",
    "/a|b^c",
    "/{a}",
    "/a%5Cb",
    "/a%0D%0Ab",
    "/a%00b",
    "/.a/..b/c..",
    "/é",
    "/?",
    "/?a=1&a=2",
    "/?a=%zz",
    "/?a=/../b",
    "/?a[]={1}|2",
    "/?a=b?c;d",
    "/?a=é",
    "/a/../b",
    "/a/./b",
    "/a/%2e%2E/b",
    "/a/..;x/b",
    "/a\\b",
    "/100%",
];
const REQUEST_HEADERS: &[&str] = &[
    "Authorization: Basic YTpi",
    "SOAPAction: \"urn:a#b\"",
    "x-lower: 1",
    "api_key: 1",
    "X.Dotted: 1",
    "X-Empty:",
    "X-Spaced:   a  b  ",
    "X-Tab: a\tb",
    "X-Utf8: é✓",
    "X-Twice: 1\r\nX-Twice: 2",
    "Cookie: a=1\r\nCookie: b=2",
    "Accept: a/b\r\nAccept: c/d",
    "Range: bytes=0-1",
    "User-Agent:",
    "Cache-Control: no-cache\r\nPragma: no-cache",
    "Via: 1.1 other",
    "Referer: https://a.test/b#c",
    "Referer: android-app://a.b",
    "Origin: null",
    "Te: trailers",
    "Content-Type: application/grpc-web",
    "Upgrade: TLS/1.2\r\nConnection: Upgrade",
    "Upgrade: h2c\r\nConnection: Upgrade",
    "Proxy-Authorization: Basic YTpi",
    "Grpc-Timeout: 1S",
    "X-Envoy-Retry-On: 5xx",
    "Forwarded: for=a",
];
const STATUS_LINES: &[&str] = &[
    "HTTP/1.0 200 OK",
    "HTTP/1.1 200",
    "HTTP/1.1 200 Très bien",
    "HTTP/1.1 201 Created",
    "HTTP/1.1 206 Partial Content",
    "HTTP/1.1 207 Multi-Status",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 401 Unauthorized",
    "HTTP/1.1 404 Not Found",
    "HTTP/1.1 418 I'm a teapot",
    "HTTP/1.1 499 Odd",
    "HTTP/1.1 500 Oops",
    "HTTP/1.1 503 Busy",
    "HTTP/1.1 599 Odd",
    "HTTP/1.1 999 Denied",
];
const ANSWER_HEADERS: &[&str] = &[
    "Set-Cookie: a=1\r\nSet-Cookie: b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT",
    "Location: /a/../b c",
    "WWW-Authenticate: Basic\r\nWWW-Authenticate: Digest a=\"b\"",
    "X_Under: 1",
    "X-Empty:",
    "X-Tight:1",
    "Content-Disposition: attachment; filename=\"é.txt\"",
    "Content-Type: text/event-stream",
    "Vary: A\r\nVary: B",
    "Connection: close",
    "Connection: Upgrade\r\nUpgrade: h2,h2c",
    "Content-Encoding: gzip",
    "X-Folded: a\r\n b",
    "X-Gap : 1",
    "X Blank: 1",
    "X-Control: a\u{1}b",
    "no colon",
];
const INTERIM: [&str; 3] = [
    "HTTP/1.1 100 Continue\r\n\r\n",
    "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n",
];
const UPGRADES: [&str; 6] = [
    "websocket",
    "WebSocket",
    "SPDY/3.1",
    "tailscale-control-protocol",
    "DERP",
    "tcp",
];
const BODY_LENGTHS: [usize; 5] = [0, 1, 70_000, 1_100_000, 3_000_000];

/// One change to a case.
pub struct Twist {
    pub name: String,
    /// A case has at most one twist of each part.
    part: &'static str,
    apply: Box<dyn Fn(&mut Case)>,
}

#[derive(Default)]
struct Twists(Vec<Twist>);

impl Twists {
    fn add(
        &mut self,
        part: &'static str,
        name: impl ToString,
        apply: impl Fn(&mut Case) + 'static,
    ) {
        let name = format!("{part} {}", name.to_string().replace("\r\n", " | "));
        let apply = Box::new(apply);
        self.0.push(Twist { name, part, apply });
    }
}

pub fn twists(random: &mut Rng) -> Vec<Twist> {
    let mut all = Twists::default();
    of_first_lines(&mut all, random);
    of_headers(&mut all, random);
    of_bodies(&mut all);
    of_connections(&mut all);
    all.0
}

fn of_first_lines(all: &mut Twists, random: &mut Rng) {
    for method in METHODS {
        all.add("method", method, move |case| case.method = method.into());
    }
    for target in TARGETS {
        all.add("target", target, move |case| case.target = (*target).into());
    }
    let pieces = [
        "/",
        "//",
        "a",
        "Z",
        "9",
        "-",
        "_",
        "~",
        "+",
        "=",
        ";",
        ":",
        "%20",
        "%2F",
        "%3f",
        "%E2%9C%93",
    ];
    for length in [3, 5, 8, 13, 21, 34, 4000] {
        let path: String = (0..length).filter_map(|_| random.choice(pieces)).collect();
        let target = format!("/{path}?{}", &word(random, length));
        all.add(
            "target",
            format!("of {length} random pieces"),
            move |case| case.target.clone_from(&target),
        );
    }
    all.add("version", "1.0", |case| case.version = "HTTP/1.0");
    for line in STATUS_LINES {
        all.add("status", line, move |case| {
            case.status_line = (*line).into();
        });
    }
    for heads in INTERIM {
        all.add("interim", &heads[9..12], move |case| {
            case.interim = heads.into();
        });
    }
}

fn of_headers(all: &mut Twists, random: &mut Rng) {
    for line in REQUEST_HEADERS {
        all.add("header", line, move |case| {
            case.request.headers.push((*line).into());
        });
    }
    for line in ANSWER_HEADERS {
        all.add("answer header", line, move |case| {
            case.answer.headers.push((*line).into());
        });
    }
    for (count, length) in [(101, 10), (450, 20), (12, 7000), (1, 60_000), (2, 60_000)] {
        let name = format!("{count} of {length} bytes");
        let lines: Vec<String> = (0..count)
            .map(|number| format!("X-{}-{number}: {}", word(random, 8), word(random, length)))
            .collect();
        let same_lines = lines.clone();
        all.add("headers", &name, move |case| {
            case.request.headers.extend(lines.clone());
        });
        all.add("answer headers", &name, move |case| {
            case.answer.headers.extend(same_lines.clone());
        });
    }
    all.add("answer lines", "that end in LF", |case| {
        case.answer.has_bare_line_feeds = true;
    });
}

fn of_bodies(all: &mut Twists) {
    for length in BODY_LENGTHS {
        for framing in [Framing::Length, Framing::Chunks] {
            all.add("body", format!("of {length} by {framing:?}"), move |case| {
                give_body(&mut case.request, length, framing);
            });
        }
        for framing in [Framing::Length, Framing::Chunks, Framing::Unstated] {
            all.add(
                "answer body",
                format!("of {length} by {framing:?}"),
                move |case| {
                    give_body(&mut case.answer, length, framing);
                },
            );
        }
    }
    all.add("body", "with a trailer", |case| {
        give_body(&mut case.request, 9, Framing::Chunks);
        case.request.has_trailer = true;
    });
    all.add("body", "that is announced", |case| {
        give_body(&mut case.request, 9, Framing::Length);
        case.request.headers.push("Expect: 100-continue".into());
    });
    all.add("answer body", "with a trailer", |case| {
        give_body(&mut case.answer, 9, Framing::Chunks);
        case.answer.has_trailer = true;
        case.request.headers.push("TE: trailers".into());
    });
    all.add("answer body", "by both length and chunks", |case| {
        give_body(&mut case.answer, 9, Framing::LengthAndChunks);
    });
    all.add("answer body", "whose length is stated twice", |case| {
        case.answer.headers.push("Content-Length: 5".into());
    });
}

fn of_connections(all: &mut Twists) {
    use Ending::{Closes, ClosesInBody, ClosesInHead, ClosesUnanswered, ResetsInBody};
    for ending in [
        Closes,
        ClosesUnanswered,
        ClosesInHead,
        ClosesInBody,
        ResetsInBody,
    ] {
        for method in ["GET", "POST"] {
            all.add(WHOLE, format!("{method} that {ending:?}"), move |case| {
                case.method = method.into();
                case.ending = ending;
            });
        }
    }
    for protocol in UPGRADES {
        all.add(WHOLE, format!("switch to {protocol}"), move |case| {
            let offer = format!("Connection: Upgrade\r\nUpgrade: {protocol}");
            case.request.headers.push(offer.clone());
            case.request
                .headers
                .push("Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==".into());
            case.status_line = "HTTP/1.1 101 Switching Protocols".into();
            case.answer = Message::default();
            case.answer.headers = vec![
                offer,
                "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=".into(),
            ];
            case.ending = Ending::Switches;
        });
    }
    for framing in [Framing::Unstated, Framing::Length, Framing::Chunks] {
        for length in [0, 5] {
            all.add(
                WHOLE,
                format!("204 of {length} by {framing:?}"),
                move |case| {
                    case.status_line = "HTTP/1.1 204 No Content".into();
                    give_body(&mut case.answer, length, framing);
                },
            );
        }
    }
    all.add(WHOLE, "body with an offer to switch", |case| {
        case.method = "POST".into();
        case.request
            .headers
            .push("Connection: Upgrade\r\nUpgrade: tcp".into());
        give_body(&mut case.request, 9, Framing::Length);
    });
    all.add(WHOLE, "QUERY", |case| {
        case.method = "QUERY".into();
        case.request.headers.push("Content-Type: text/plain".into());
        give_body(&mut case.request, 9, Framing::Length);
    });
    all.add(WHOLE, "WebSocket that is turned down", |case| {
        case.request
            .headers
            .push("Connection: Upgrade\r\nUpgrade: websocket".into());
        case.status_line = "HTTP/1.1 401 Unauthorized".into();
    });
}

/// A twist of this part is a case by itself.
const WHOLE: &str = "a";

fn give_body(message: &mut Message, length: usize, framing: Framing) {
    message.body_length = length;
    message.framing = framing;
}

fn word(random: &mut Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

pub fn case_of<'a>(twists: impl IntoIterator<Item = &'a Twist>) -> Case {
    let mut case = Case::default();
    for twist in twists {
        case.twists.push(twist.name.clone());
        (twist.apply)(&mut case);
    }
    case
}

/// A case with up to five twists, each of another part.
pub fn mixture(twists: &[&Twist], random: &mut Rng) -> Case {
    let drawn = (0..5).filter_map(|_| random.choice(twists).copied());
    let mut chosen: Vec<&Twist> = drawn.filter(|twist| twist.part != WHOLE).collect();
    chosen.sort_by_key(|twist| twist.part);
    chosen.dedup_by_key(|twist| twist.part);
    case_of(chosen)
}
