//! Logs, metrics and the health endpoints.

mod certificates;
pub mod children;
pub mod health;
pub mod hostnames;
pub mod logs;
pub mod metrics;
pub mod probe;
