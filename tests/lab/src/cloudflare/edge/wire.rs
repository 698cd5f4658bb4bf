//! Cap'n Proto messages of no known type.
//!
//! Fields are addressed by their place on the wire, so the lab needs neither a schema file nor a
//! schema compiler.

use anyhow::Context;
use capnp::message::{Reader, ReaderOptions};
use capnp::private::layout::{PointerBuilder, PointerReader, StructReader, StructSize};
use capnp::serialize::OwnedSegments;
use capnp::traits::{FromPointerBuilder, FromPointerReader};
use futures::AsyncRead;

pub type Message = Reader<OwnedSegments>;

/// A struct to be read.
pub struct Fields<'a>(pub StructReader<'a>);
/// A pointer to be written.
pub struct Slot<'a>(pub PointerBuilder<'a>);

/// A struct has so many words of data, and then so many pointers.
pub const fn size(data: u16, pointers: u16) -> StructSize {
    StructSize { data, pointers }
}

/// Reads nothing beyond the message.
pub async fn read(stream: impl AsyncRead + Unpin) -> anyhow::Result<Message> {
    let message = capnp_futures::serialize::try_read_message(stream, ReaderOptions::new());
    message.await?.context("the stream has ended")
}

impl<'a> FromPointerReader<'a> for Fields<'a> {
    fn get_from_pointer(
        reader: &PointerReader<'a>,
        default: Option<&'a [capnp::Word]>,
    ) -> capnp::Result<Self> {
        reader.get_struct(default).map(Self)
    }
}

impl<'a> FromPointerBuilder<'a> for Slot<'a> {
    fn init_pointer(builder: PointerBuilder<'a>, _: u32) -> Self {
        Self(builder)
    }

    fn get_from_pointer(
        builder: PointerBuilder<'a>,
        _: Option<&'a [capnp::Word]>,
    ) -> capnp::Result<Self> {
        Ok(Self(builder))
    }
}
