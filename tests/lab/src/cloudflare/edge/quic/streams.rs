//! Requests, WebSockets and TCP streams. Each begins with a signature and one message each way, and
//! then carries the bodies as they are. There is no place for trailers.

use super::Carrier;
use crate::cloudflare::edge::carrier::Cargo;
use crate::cloudflare::edge::wire::{self, Fields, Message, Slot, size};
use crate::http::Body;
use anyhow::{Context, ensure};
use capnp::message::{Builder, HeapAllocator};
use capnp::private::layout::StructSize;
use capnp::serialize::write_message_to_words;
use capnp::struct_list;
use capnp::traits::{FromPointerBuilder, FromPointerReader, IntoInternalStructReader};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use quinn::{RecvStream, SendStream};

/// The signature of a data stream, and then the protocol's version.
const PREAMBLE: &[u8; 8] = b"\x0A\x36\xCD\x12\xA1\x3E01";
const CONNECT_REQUEST: StructSize = size(1, 2);
const ENTRY_WORDS: u32 = 32;
const HEADER_PREFIX: &str = "HttpHeader:";

/// An entry is two pointers to text. A list needs a known type, and this one has the same shape.
type Metadata = capnp_rpc::rpc_capnp::payload::Owned;

impl Carrier {
    pub async fn send(
        &self,
        cargo: Cargo,
        request: Request<Body>,
    ) -> anyhow::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        // cloudflared takes a request with neither header to have no body.
        let has_length = head.headers.contains_key(header::CONTENT_LENGTH);
        if cargo == Cargo::Http && !has_length && !body.is_end_stream() {
            let chunked = HeaderValue::from_static("chunked");
            head.headers.insert(header::TRANSFER_ENCODING, chunked);
        }
        let opening = [PREAMBLE.as_slice(), &connect_request(cargo, &head)?].concat();
        let (mut outbound, mut inbound) = self.connection.open_bi().await?;
        outbound.write_all(&opening).await?;
        tokio::spawn(write_body(body, outbound));

        let mut preamble = [0; PREAMBLE.len()];
        inbound.read_exact(&mut preamble).await?;
        ensure!(preamble == *PREAMBLE, "this is no data stream");
        let response = connect_response(&wire::read(&mut inbound).await?)?;
        Ok(response.map(|()| read_body(inbound)))
    }
}

fn connect_request(cargo: Cargo, head: &Parts) -> anyhow::Result<Vec<u8>> {
    let authority = head.uri.authority().context("no authority")?.as_str();
    let destination = match cargo {
        Cargo::Tcp => authority.into(),
        Cargo::Http | Cargo::WebSocket => head.uri.to_string(),
    };
    let mut metadata = vec![
        ("HttpMethod".into(), head.method.as_str().as_bytes()),
        ("HttpHost".into(), authority.as_bytes()),
    ];
    for (name, value) in &head.headers {
        metadata.push((format!("{HEADER_PREFIX}{name}"), value.as_bytes()));
    }

    let mut message = Builder::new_default();
    let Slot(root) = message.init_root();
    let mut request = root.init_struct(CONNECT_REQUEST);
    request.set_data_field::<u16>(0, cargo as u16);
    let mut slot = request.reborrow().get_pointer_field(0);
    slot.set_text(destination.as_str().into());
    let slot = request.get_pointer_field(1);
    let mut list = struct_list::Builder::<Metadata>::init_pointer(slot, metadata.len().try_into()?);
    for (position, (key, value)) in (0..).zip(metadata) {
        list.set_with_caveats(position, entry(&key, value).get_root_as_reader()?)?;
    }
    Ok(write_message_to_words(&message))
}

fn entry(key: &str, value: &[u8]) -> Builder<HeapAllocator> {
    let mut message = Builder::new(HeapAllocator::new().first_segment_words(ENTRY_WORDS));
    let Slot(root) = message.init_root();
    let mut entry = root.init_struct(size(0, 2));
    entry.reborrow().get_pointer_field(0).set_text(key.into());
    entry.get_pointer_field(1).set_text(value.into());
    message
}

fn connect_response(message: &Message) -> anyhow::Result<Response<()>> {
    let Fields(fields) = message.get_root()?;
    let error = fields.get_pointer_field(0).get_text(None)?.to_str()?;
    ensure!(error.is_empty(), "cloudflared says: {error}");

    let mut response = Response::new(());
    let slot = fields.get_pointer_field(1);
    for entry in struct_list::Reader::<Metadata>::get_from_pointer(&slot, None)? {
        let entry = entry.into_internal_struct_reader();
        let key = entry.get_pointer_field(0).get_text(None)?.to_str()?;
        let value = entry.get_pointer_field(1).get_text(None)?.as_bytes();
        if key == "HttpStatus" {
            *response.status_mut() = StatusCode::from_bytes(value)?;
        } else if let Some(name) = key.strip_prefix(HEADER_PREFIX) {
            let name = HeaderName::try_from(name)?;
            response.headers_mut().append(name, value.try_into()?);
        }
    }
    Ok(response)
}

/// A body that breaks off resets the stream, which would otherwise look complete.
pub async fn write_body(mut body: Body, mut stream: SendStream) -> anyhow::Result<()> {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else {
            return Ok(stream.reset(0_u8.into())?);
        };
        let chunk = frame.into_data().unwrap_or_default();
        stream.write_chunk(chunk).await?;
    }
    Ok(stream.finish()?)
}

fn read_body(stream: RecvStream) -> Body {
    let frames = futures::stream::try_unfold(stream, async |mut stream| {
        let mut chunks = [const { bytes::Bytes::new() }; 64];
        let Some(count) = stream.read_chunks(&mut chunks).await? else {
            return Ok(None);
        };
        // Each chunk is one packet, and the visitor's socket is better off with fewer writes.
        let frame = Frame::data(chunks[..count].concat().into());
        Ok(Some((frame, stream)))
    });
    BodyExt::boxed(StreamBody::new(frames))
}
