//! Assumptions about DNS records.

use super::api::Reply;
use super::{Assumption, Scratch, expect_fields};
use crate::{items, text};
use anyhow::ensure;
use serde_json::{Value, json};

pub const ASSUMPTIONS: &[Assumption] = &[
    (
        "A record keeps a comment of 100 characters",
        keeps_its_comment,
    ),
    (
        "Names come back in lower case, and a proxied record's TTL is 1",
        is_normalised,
    ),
    ("A TXT record keeps its quotes", keeps_its_quotes),
    (
        "MX, SRV, HTTPS, CAA, TLSA and SSHFP records come back with their fields",
        keeps_fields,
    ),
    ("A record's type cannot be changed in place", keeps_its_type),
    (
        "One batch can replace an A record with a CNAME",
        is_replaced_in_a_batch,
    ),
    (
        "A batch with one bad change makes none",
        batch_is_a_transaction,
    ),
    (
        "A CNAME excludes an address at its name, and no TXT record",
        cname_excludes_addresses,
    ),
    (
        "A record beneath a delegation is refused with 89018",
        is_refused_when_delegated,
    ),
    ("Pages add up to total_count", pages_add_up),
    (
        "A record that is gone gives 404 with a code",
        is_gone_with_a_code,
    ),
];

const ADDRESS: &str = "192.0.2.1";
const TARGET: &str = "example.net";

impl Scratch {
    fn records(&self, rest: &str) -> String {
        format!("{}/dns_records{rest}", self.zone)
    }

    fn record(&self, labels: &str, r#type: &str, content: &str) -> Value {
        json!({"name": self.hostname(labels), "type": r#type, "content": content, "ttl": 1})
    }

    fn make(&self, record: Value) -> anyhow::Result<Value> {
        self.api.call("POST", &self.records(""), record)
    }

    fn try_to_make(&self, record: Value) -> anyhow::Result<Reply> {
        self.api.send("POST", &self.records(""), record)
    }

    fn path_of(&self, record: &Value) -> String {
        self.records(&format!("/{}", text(&record["id"])))
    }

    fn types_at(&self, labels: &str) -> anyhow::Result<Vec<String>> {
        let query = format!("?name={}", self.hostname(labels));
        let listed = self.api.get(&self.records(&query))?;
        let types = items(&listed)
            .iter()
            .map(|record| text(&record["type"]).into());
        Ok(types.collect())
    }
}

fn keeps_its_comment(scratch: &Scratch) -> anyhow::Result<()> {
    let comment = format!("{:x<100}", "edgepod:1:");
    let mut record = scratch.record("comment", "A", ADDRESS);
    record["comment"] = json!(comment);
    let path = scratch.path_of(&scratch.make(record)?);
    expect_fields(&scratch.api.get(&path)?, &json!({"comment": comment}))
}

fn is_normalised(scratch: &Scratch) -> anyhow::Result<()> {
    let mut record = scratch.record("Case", "CNAME", TARGET);
    record["proxied"] = json!(true);
    record["ttl"] = json!(300);
    let expected = json!({"name": scratch.hostname("case"), "proxied": true, "ttl": 1});
    expect_fields(&scratch.make(record)?, &expected)
}

fn keeps_its_quotes(scratch: &Scratch) -> anyhow::Result<()> {
    let content = r#""say \"hi\"""#;
    let made = scratch.make(scratch.record("quotes", "TXT", content))?;
    expect_fields(&made, &json!({"content": content}))
}

fn keeps_fields(scratch: &Scratch) -> anyhow::Result<()> {
    let digest = "0123456789ABCDEF".repeat(4);
    let cases = [
        ("MX", json!({"priority": 5, "content": TARGET})),
        (
            "SRV",
            json!({"data": {"priority": 1, "weight": 2, "port": 3, "target": TARGET}}),
        ),
        (
            "HTTPS",
            json!({"data": {"priority": 1, "target": ".", "value": r#"alpn="h2" port="8""#}}),
        ),
        (
            "CAA",
            json!({"data": {"flags": 0, "tag": "issue", "value": TARGET}}),
        ),
        (
            "TLSA",
            json!({"data": {"usage": 3, "selector": 1, "matching_type": 1, "certificate": digest}}),
        ),
        (
            "SSHFP",
            json!({"data": {"algorithm": 4, "type": 2, "fingerprint": digest}}),
        ),
    ];
    for (r#type, fields) in cases {
        let mut record = fields.clone();
        record["name"] = json!(scratch.hostname("_fields._tcp"));
        record["type"] = json!(r#type);
        record["ttl"] = json!(1);
        expect_fields(&scratch.make(record)?, &fields).map_err(|error| error.context(r#type))?;
    }
    Ok(())
}

fn keeps_its_type(scratch: &Scratch) -> anyhow::Result<()> {
    let path = scratch.path_of(&scratch.make(scratch.record("type", "A", ADDRESS))?);
    let changed = scratch.record("type", "CNAME", TARGET);
    scratch.api.send("PUT", &path, changed)?.expect_refusal(&[])
}

fn is_replaced_in_a_batch(scratch: &Scratch) -> anyhow::Result<()> {
    let old = scratch.make(scratch.record("replaced", "A", ADDRESS))?;
    let new = scratch.record("replaced", "CNAME", TARGET);
    let batch = json!({"deletes": [{"id": old["id"]}], "puts": [], "posts": [new]});
    let result = scratch
        .api
        .call("POST", &scratch.records("/batch"), batch)?;
    expect_fields(&result["posts"][0], &new)?;
    let types = scratch.types_at("replaced")?;
    ensure!(types == ["CNAME"], "the name has {types:?}");
    Ok(())
}

fn batch_is_a_transaction(scratch: &Scratch) -> anyhow::Result<()> {
    let posts = [ADDRESS, "no address"].map(|content| scratch.record("whole", "A", content));
    let reply = scratch
        .api
        .send("POST", &scratch.records("/batch"), json!({"posts": posts}))?;
    reply.expect_refusal(&[])?;
    ensure!(
        scratch.types_at("whole")?.is_empty(),
        "the good change was made"
    );
    Ok(())
}

fn cname_excludes_addresses(scratch: &Scratch) -> anyhow::Result<()> {
    scratch.make(scratch.record("shared", "CNAME", TARGET))?;
    scratch.make(scratch.record("shared", "TXT", r#""beside""#))?;
    let reply = scratch.try_to_make(scratch.record("shared", "A", ADDRESS))?;
    reply.expect_refusal(&[81053, 81054])
}

fn is_refused_when_delegated(scratch: &Scratch) -> anyhow::Result<()> {
    scratch.make(scratch.record("away", "NS", "ns.example.net"))?;
    let reply = scratch.try_to_make(scratch.record("app.away", "CNAME", TARGET))?;
    reply.expect_refusal(&[89018])
}

fn pages_add_up(scratch: &Scratch) -> anyhow::Result<()> {
    for number in 1..=7 {
        scratch.make(scratch.record("pages", "TXT", &format!(r#""{number}""#)))?;
    }
    for (page, count) in [(1, 5), (2, 2), (3, 0)] {
        let query = format!("?name={}&per_page=5&page={page}", scratch.hostname("pages"));
        let reply = scratch
            .api
            .send("GET", &scratch.records(&query), Value::Null)?;
        expect_fields(&reply.body["result_info"], &json!({"total_count": 7}))?;
        let found = items(&reply.body["result"]).len();
        ensure!(found == count, "page {page} has {found} records");
    }
    Ok(())
}

fn is_gone_with_a_code(scratch: &Scratch) -> anyhow::Result<()> {
    let path = scratch.path_of(&scratch.make(scratch.record("gone", "A", ADDRESS))?);
    scratch.api.call("DELETE", &path, Value::Null)?;
    let reply = scratch.api.send("GET", &path, Value::Null)?;
    ensure!(reply.status == 404, "the answer is {}", reply.describe());
    reply.expect_refusal(&[81044])
}
