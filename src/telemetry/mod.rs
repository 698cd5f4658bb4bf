//! Logs, metrics and the health endpoints.

pub mod children;
pub mod health;
pub mod logs;
pub mod metrics;
pub mod probe;
