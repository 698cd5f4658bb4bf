//! DnsRecord: one DNS record at Cloudflare, written by a user or generated for a hostname.

use super::{LocalRef, condition::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// One DNS record at Cloudflare.
#[skip_serializing_none]
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "DnsRecord",
    namespaced
)]
#[kube(
    status = "DnsRecordStatus",
    category = "cloudflare",
    doc = "One DNS record at Cloudflare."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].reason"
))]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".status.type"))]
#[kube(printcolumn(name = "Hostname", type_ = "string", json_path = ".status.name"))]
#[kube(printcolumn(name = "Content", type_ = "string", json_path = ".status.content"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct DnsRecordSpec {
    /// The zone. By default, the longest one that the name lies in.
    #[schemars(length(max = 32))]
    pub zone_id: Option<String>,
    pub record: RecordChoice,
}

/// Exactly one record.
// The records are boxed because a cluster holds one of these for each hostname.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct RecordChoice {
    pub a_record: Option<Box<Record>>,
    pub aaaa_record: Option<Box<Record>>,
    pub caa_record: Option<Box<CaaRecord>>,
    pub cname_record: Option<Box<CnameRecord>>,
    /// Its content is `KEY_TAG ALGORITHM DIGEST_TYPE DIGEST`.
    pub ds_record: Option<Box<Record>>,
    /// Its content is `PRIORITY TARGET PARAMETERS`, such as `1 . alpn=h3,h2`.
    pub https_record: Option<Box<Record>>,
    /// Its content is `PRIORITY TARGET`, such as `10 mail.example.com`.
    pub mx_record: Option<Box<Record>>,
    /// Its content is the name of a name server.
    pub ns_record: Option<Box<Record>>,
    /// Its content is a hostname.
    pub ptr_record: Option<Box<Record>>,
    /// Its content is `PRIORITY WEIGHT PORT TARGET`.
    pub srv_record: Option<Box<Record>>,
    /// Its content is `ALGORITHM TYPE FINGERPRINT`.
    pub sshfp_record: Option<Box<Record>>,
    /// Its content is `PRIORITY TARGET PARAMETERS`.
    pub svcb_record: Option<Box<Record>>,
    /// Its content is `USAGE SELECTOR MATCHING_TYPE CERTIFICATE`.
    pub tlsa_record: Option<Box<Record>>,
    pub txt_record: Option<Box<Record>>,
    /// An older spelling of `txtRecord`.
    pub txt_recrod: Option<Box<Record>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// A full name or, with `zoneId`, one relative to the zone (`@` is its apex).
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    pub content: Option<String>,
    /// Shares Cloudflare's 100 characters with the owner mark, and is cut to fit.
    pub comment: Option<String>,
    pub proxied: Option<bool>,
    /// Seconds; 1 (the default) is automatic. A proxied record's is always automatic.
    pub ttl: Option<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// If given, it must agree with the field that holds this record.
    pub r#type: Option<String>,
    pub settings: Option<RecordSettings>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaaRecord {
    #[serde(flatten)]
    pub record: Record,
    pub data: Option<CaaData>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CnameRecord {
    #[serde(flatten)]
    pub record: Record,
    /// In place of `content`: a CloudflareTunnel in this namespace. Such a record is proxied by default.
    pub tunnel_ref: Option<LocalRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CaaData {
    #[schemars(range(min = 0, max = 255))]
    pub flags: i32,
    pub tag: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordSettings {
    pub ipv4_only: bool,
    pub ipv6_only: bool,
    /// For a CNAME that is not proxied.
    pub flatten_cname: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DnsRecordStatus {
    pub observed_generation: Option<i64>,
    pub id: Option<String>,
    pub zone_id: Option<String>,
    pub name: Option<String>,
    pub comment: Option<String>,
    pub content: Option<String>,
    pub r#type: Option<String>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl RecordChoice {
    /// The record's type and the fields that all types share.
    pub fn chosen(&self) -> Option<(&'static str, &Record)> {
        let choices = [
            ("A", self.a_record.as_deref()),
            ("AAAA", self.aaaa_record.as_deref()),
            ("CAA", self.caa_record.as_ref().map(|caa| &caa.record)),
            (
                "CNAME",
                self.cname_record.as_ref().map(|cname| &cname.record),
            ),
            ("DS", self.ds_record.as_deref()),
            ("HTTPS", self.https_record.as_deref()),
            ("MX", self.mx_record.as_deref()),
            ("NS", self.ns_record.as_deref()),
            ("PTR", self.ptr_record.as_deref()),
            ("SRV", self.srv_record.as_deref()),
            ("SSHFP", self.sshfp_record.as_deref()),
            ("SVCB", self.svcb_record.as_deref()),
            ("TLSA", self.tlsa_record.as_deref()),
            ("TXT", self.txt_record.as_deref()),
            ("TXT", self.txt_recrod.as_deref()),
        ];
        choices
            .into_iter()
            .find_map(|(record_type, record)| Some((record_type, record?)))
    }
}
