//! Tells the ranges of addresses that only a private network has.

use ipnet::IpNet;
use std::net::IpAddr;
use std::sync::LazyLock;

/// No visitor from the internet has an address in these.
static PRIVATE_RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
                  192.168.0.0/16 ::1/128 fc00::/7 fe80::/10";
    ranges.split(' ').flat_map(str::parse).collect()
});

pub fn is_private(range: &str) -> bool {
    let as_address = range.parse::<IpAddr>().map(IpNet::from);
    let range = as_address.ok().or(range.parse().ok());
    range.as_ref().is_some_and(is_private_range)
}

pub fn is_private_range(range: &IpNet) -> bool {
    PRIVATE_RANGES.iter().any(|private| private.contains(range))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_private_only_as_a_whole() {
        let cases = [
            ("192.168.1.0/24", true),
            ("10.1.2.3", true),
            ("fd00::/8", true),
            ("10.0.0.0/7", false),
            ("0.0.0.0/0", false),
            ("lan", false),
        ];
        for (range, expected) in cases {
            assert_eq!(is_private(range), expected, "{range}");
        }
    }
}
