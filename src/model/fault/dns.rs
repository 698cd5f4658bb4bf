//! What can be wrong with a DNS record, as the cluster describes it.

use crate::model::Key;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum DnsFault {
    #[strum(serialize = "InvalidRecord")]
    #[error("set one kind of record, such as aRecord, cnameRecord, mxRecord or txtRecord")]
    NoRecordChosen,

    #[strum(serialize = "InvalidRecord")]
    #[error("type is {written} in a record of type {chosen}; remove it")]
    TypeMismatch {
        written: String,
        chosen: &'static str,
    },

    #[strum(serialize = "InvalidRecord")]
    #[error("set content or tunnelRef, not both")]
    ContentBesideTunnelRef,

    #[strum(serialize = "InvalidRecord")]
    #[error("content {content:?} is not an IPv4 address")]
    NotIpv4 { content: String },

    #[strum(serialize = "InvalidRecord")]
    #[error("content {content:?} is not an IPv6 address")]
    NotIpv6 { content: String },

    #[strum(serialize = "InvalidRecord")]
    #[error("a TXT record needs content")]
    EmptyTxt,

    #[strum(serialize = "InvalidRecord")]
    #[error("a CAA record needs data with flags, a tag such as issue, and a value")]
    InvalidCaa,

    #[strum(serialize = "InvalidRecord")]
    #[error(
        "content {content:?} does not fit the type {record_type}; write {fields}, as in {example:?}"
    )]
    InvalidFields {
        content: String,
        record_type: &'static str,
        fields: String,
        example: &'static str,
    },

    #[strum(serialize = "InvalidRecord")]
    #[error("a {record_type} record cannot be proxied; remove proxied")]
    CannotBeProxied { record_type: &'static str },

    #[strum(serialize = "InvalidRecord")]
    #[error("ttl is {ttl}; write 1 for automatic, or 60 to 86400")]
    TtlOutOfRange { ttl: i32 },

    #[strum(serialize = "Pending")]
    #[error("waiting for CloudflareTunnel {tunnel} to exist and have an id")]
    AwaitingTunnel { tunnel: Key },

    /// The controller adds the finalizer by itself, so there is nothing to tell the user.
    #[strum(serialize = "Pending")]
    #[error("")]
    AwaitingFinalizer,
}
