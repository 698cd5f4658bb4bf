//! `edgepod enroll`: makes at Cloudflare what a site needs, so that the site can do without an API
//! token.
//!
//! Nothing is stored. Each object has an owner mark, by which the next run finds it again.

pub mod files;
pub mod make;
mod site;
pub mod undo;

pub use site::Site;
