//! Reads a duration as the Gateway API writes one, such as `1h30m`.

use crate::model::fault::GatewayFault;
use std::time::Duration;

pub fn parse(written: Option<&str>) -> Result<Option<Duration>, GatewayFault> {
    let Some(written) = written else {
        return Ok(None);
    };
    match humantime::parse_duration(written) {
        Ok(duration) => Ok(Some(duration)),
        Err(_) => Err(GatewayFault::InvalidDuration {
            written: written.into(),
        }),
    }
}
