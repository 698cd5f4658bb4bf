//! The calls that cloudflared makes of the edge.

use super::wire::{self, Fields, Message, Slot, size};
use crate::cloudflare::state::uuid;
use bytes::Bytes;
use capnp::message::Builder;
use capnp::private::layout::{PointerBuilder, StructReader, StructSize};
use capnp::serialize::write_message_to_words;
use capnp::traits::ImbueMut;
use capnp_rpc::rpc_capnp::{message, payload};
use futures::AsyncRead;

/// The id of an interface, and the numbers of its methods.
const REGISTRATION_SERVER: u64 = 0xf716_95ec_7fe8_5497;
const REGISTER: u16 = 0;
const UNREGISTER: u16 = 1;

const RESULTS: StructSize = size(0, 1);
const RESPONSE: StructSize = size(1, 1);
const ERROR: StructSize = size(2, 1);
const DETAILS: StructSize = size(1, 2);

pub struct Question {
    id: u32,
    pub ask: Ask,
}

pub enum Ask {
    /// cloudflared asks for the capability on which it then makes its calls.
    Bootstrap,
    Register(Registration),
    Unregister,
    /// It tells of its local rules, or of the end of a UDP session.
    Other,
}

pub struct Registration {
    pub account: String,
    pub secret: Vec<u8>,
    pub tunnel: String,
    pub connector: String,
    pub version: String,
}

/// Where a tunnel's rules are kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Management {
    Local,
    Remote,
}

/// Skips the messages that need no answer.
pub async fn next_question(mut stream: impl AsyncRead + Unpin) -> anyhow::Result<Question> {
    loop {
        if let Some(question) = question(&wire::read(&mut stream).await?)? {
            return Ok(question);
        }
    }
}

fn question(incoming: &Message) -> anyhow::Result<Option<Question>> {
    let call = match incoming.get_root::<message::Reader>()?.which()? {
        message::Call(call) => call?,
        message::Bootstrap(bootstrap) => {
            let id = bootstrap?.get_question_id();
            let ask = Ask::Bootstrap;
            return Ok(Some(Question { id, ask }));
        }
        _ => return Ok(None),
    };
    let ask = match (call.get_interface_id(), call.get_method_id()) {
        (REGISTRATION_SERVER, REGISTER) => {
            let Fields(parameters) = call.get_params()?.get_content().get_as()?;
            Ask::Register(read_registration(&parameters)?)
        }
        (REGISTRATION_SERVER, UNREGISTER) => Ask::Unregister,
        _ => Ask::Other,
    };
    let id = call.get_question_id();
    Ok(Some(Question { id, ask }))
}

impl Question {
    /// The answer to anything but a registration.
    pub fn answer(&self) -> Bytes {
        match self.ask {
            Ask::Bootstrap => self.answer_with(give_capability),
            _ => self.answer_with(|payload| {
                let Slot(content) = payload.init_content().init_as();
                content.init_struct(RESULTS);
            }),
        }
    }

    pub fn answer_registration(&self, outcome: Result<Management, &str>) -> Bytes {
        self.answer_with(|payload| {
            let Slot(content) = payload.init_content().init_as();
            write_response(content.init_struct(RESULTS).get_pointer_field(0), outcome);
        })
    }

    fn answer_with(&self, fill: impl FnOnce(payload::Builder)) -> Bytes {
        let mut reply = Builder::new_default();
        let mut returned = reply.init_root::<message::Builder>().init_return();
        returned.set_answer_id(self.id);
        fill(returned.init_results());
        write_message_to_words(&reply).into()
    }
}

fn give_capability(mut payload: payload::Builder) {
    let table = payload.reborrow().init_cap_table(1);
    table.get(0).set_sender_hosted(0);

    let mut capabilities = Vec::new();
    let mut content = payload.reborrow().init_content();
    content.imbue_mut(&mut capabilities);
    // Only a capability's index in the table reaches the wire, so any capability will do.
    let placeholder: capnp::capability::Client =
        capnp_rpc::new_future_client(std::future::pending());
    content.set_as_capability(placeholder.hook);
}

fn read_registration(parameters: &StructReader) -> anyhow::Result<Registration> {
    let credentials = parameters.get_pointer_field(0).get_struct(None)?;
    let tunnel = parameters.get_pointer_field(1).get_data(None)?;
    let options = parameters.get_pointer_field(2).get_struct(None)?;
    let client = options.get_pointer_field(0).get_struct(None)?;
    Ok(Registration {
        account: credentials
            .get_pointer_field(0)
            .get_text(None)?
            .to_string()?,
        secret: credentials.get_pointer_field(1).get_data(None)?.into(),
        tunnel: uuid(tunnel),
        connector: uuid(client.get_pointer_field(0).get_data(None)?),
        version: client.get_pointer_field(2).get_text(None)?.to_string()?,
    })
}

/// A response is a union of an error and the connection's details.
fn write_response(slot: PointerBuilder, outcome: Result<Management, &str>) {
    let response = slot.init_struct(RESPONSE);
    response.set_data_field::<u16>(0, outcome.is_ok().into());
    let variant = response.get_pointer_field(0);
    match outcome {
        Err(cause) => {
            let error = variant.init_struct(ERROR);
            error.get_pointer_field(0).set_text(cause.into());
        }
        Ok(management) => {
            let connection_id = fastrand::u128(..).to_be_bytes();
            let mut details = variant.init_struct(DETAILS);
            details.set_bool_field(0, management == Management::Remote);
            details
                .reborrow()
                .get_pointer_field(0)
                .set_data(&connection_id);
            details.get_pointer_field(1).set_text("LAB".into());
        }
    }
}
