//! The port and the scheme by which clients come, which a redirect must keep or change.

pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;

/// How clients reach a route table.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Dialled {
    pub port: u16,
    pub is_secure: bool,
}
