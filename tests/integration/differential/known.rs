//! Where edgepod differs on purpose, or cannot help it. docs/backends.md gives the reasons.

use super::ABSENT;

/// The name of a twist, an aspect that differs, and what it is through edgepod.
pub type Known = (&'static str, &'static str, &'static str);

const STATUS: &str = "got status";
const TARGET: &str = "sent target";
const ERROR: &str = "an error";

pub const FROM_BOTH: &[Known] = &[
    // A path is put in the form in which guards judge it.
    ("target /%41%7e", TARGET, "/A~"),
    ("target /%25%32", TARGET, "/%252"),
    ("target /a/../b", TARGET, "/b"),
    ("target /a/./b", TARGET, "/a/b"),
    ("target /a/%2e%2E/b", TARGET, "/b"),
    ("target /a/..;x/b", TARGET, "/b"),
    // These headers would speak for a proxy, or to one.
    (
        "header X-Envoy-Retry-On: 5xx",
        "sent header X-Envoy-Retry-On",
        ABSENT,
    ),
    ("header Forwarded: for=a", "sent header Forwarded", ABSENT),
    (
        "answer header Connection: Upgrade | Upgrade: h2,h2c",
        "got header upgrade",
        ABSENT,
    ),
    // HTTP forbids these, and Envoy has no setting that allows them.
    ("target /?a=é", STATUS, ERROR),
    (
        "header Referer: https://a.test/b#c",
        "sent header Referer",
        ABSENT,
    ),
    ("answer body whose length is stated twice", STATUS, ERROR),
    ("a 204 of 5 by Length", STATUS, ERROR),
    ("a 204 of 0 by Chunks", STATUS, ERROR),
    ("a 204 of 5 by Chunks", STATUS, ERROR),
];

pub const FROM_CLOUDFLARED: &[Known] = &[
    ("target /a%00b", STATUS, ERROR),
    // Envoy itself tells the client to go on, as nginx does.
    ("body that is announced", "sent header Expect", ABSENT),
    // A capital also follows `_` and `.` in a name.
    ("header api_key: 1", "sent header Api_Key", "1"),
    ("header api_key: 1", "sent header Api_key", ABSENT),
    ("header X.Dotted: 1", "sent header X.Dotted", "1"),
    ("header X.Dotted: 1", "sent header X.dotted", ABSENT),
];

pub const FROM_NGINX: &[Known] = &[
    ("target /a|b^c", TARGET, "/a%7Cb%5Ec"),
    ("target /{a}", TARGET, "/%7Ba%7D"),
    ("target /a\\b", TARGET, "/a/b"),
    ("target /é", STATUS, ERROR),
    ("answer header X-Control: a\u{1}b", STATUS, ERROR),
    ("a body with an offer to switch", STATUS, ERROR),
    // No guard would see the requests that follow such a switch.
    (
        "header Upgrade: TLS/1.2 | Connection: Upgrade",
        "sent header Upgrade",
        ABSENT,
    ),
    (
        "header Upgrade: h2c | Connection: Upgrade",
        "sent header Upgrade",
        ABSENT,
    ),
    // nginx drops trailers, and edgepod carries them.
    ("header Te: trailers", "sent header Te", "trailers"),
    ("body with a trailer", "sent trailer x-checksum", "7"),
    ("answer body with a trailer", "sent header TE", "trailers"),
    ("answer body with a trailer", "got trailer x-checksum", "7"),
];
