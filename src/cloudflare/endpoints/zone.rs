//! The calls on zones, their DNS records and their certificates.

use super::Call;
use cloudflare::endpoints::zones::zone::{ListZones, ListZonesParams};
use http::Method;
use serde_json::Value;

const READ_ZONES: &str = "Zone / Zone / Read";
const EDIT_DNS: &str = "Zone / DNS / Edit, for this zone";
const READ_CERTIFICATES: &str = "Zone / SSL and Certificates / Read";

pub fn list_zones() -> Call<ListZones> {
    Call {
        endpoint: ListZones {
            params: ListZonesParams::default(),
        },
        action: "list zones",
        permission: READ_ZONES,
    }
}

pub fn list_records(zone: &str) -> Call {
    let path = ["zones", zone, "dns_records"];
    Call::new("list DNS records", EDIT_DNS, Method::GET, &path)
}

pub fn list_aliases(zone: &str) -> Call {
    list_records(zone).query(&[("type", "CNAME")])
}

pub fn records_named(zone: &str, name: &str) -> Call {
    list_records(zone).query(&[("name.exact", name)])
}

pub fn change_records(zone: &str, batch: Value) -> Call {
    let path = ["zones", zone, "dns_records", "batch"];
    Call::new("change DNS records", EDIT_DNS, Method::POST, &path).body(batch)
}

pub fn list_certificates(zone: &str) -> Call {
    let path = ["zones", zone, "ssl", "certificate_packs"];
    Call::new("list certificates", READ_CERTIFICATES, Method::GET, &path)
}
