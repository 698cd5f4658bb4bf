//! One short line for each request, from which edgepod makes each hostname's metrics.
//!
//! Envoy's own statistics for a virtual host count neither bytes nor the answers of guards, and
//! cannot be capped. The hostname in a line is the virtual host's, so no visitor can choose it.

use super::proto::{inline, text_value};
use envoy_types::pb::envoy::config::accesslog::v3::{AccessLog, access_log::ConfigType};
use envoy_types::pb::envoy::config::core::v3::{
    Metadata, SubstitutionFormatString, substitution_format_string::Format,
};
use envoy_types::pb::envoy::config::route::v3::RouteConfiguration;
use envoy_types::pb::envoy::extensions::access_loggers::file::v3::{
    FileAccessLog, file_access_log::AccessLogFormat,
};
use envoy_types::pb::google::protobuf::Struct;
use envoy_types::util::pack_any;
use std::path::Path;

/// `dataplane::tally` reads these. The time ends where the response begins, so that a download or a
/// WebSocket does not count as slow.
const LINE: &str = "%METADATA(VIRTUAL_HOST:tally:host)% %RESPONSE_CODE% \
    %COMMON_DURATION(DS_RX_BEG:DS_TX_BEG:us)% %BYTES_RECEIVED% %BYTES_SENT%\n";

pub fn log(pipe: &Path) -> AccessLog {
    let format = SubstitutionFormatString {
        format: inline(LINE).map(Format::TextFormatSource),
        ..Default::default()
    };
    let logger = FileAccessLog {
        path: pipe.display().to_string(),
        access_log_format: Some(AccessLogFormat::LogFormat(format)),
    };
    AccessLog {
        name: "tally".into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(logger))),
        filter: None,
    }
}

/// A log's format can read a virtual host's metadata, but not its name.
pub fn name_hosts(table: &mut RouteConfiguration) {
    for host in &mut table.virtual_hosts {
        let fields = [("host".into(), text_value(&host.name))].into();
        host.metadata = Some(Metadata {
            filter_metadata: [("tally".into(), Struct { fields })].into(),
            ..Default::default()
        });
    }
}
