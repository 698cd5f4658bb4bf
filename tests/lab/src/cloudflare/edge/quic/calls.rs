//! The calls that the edge makes of cloudflared, each on a stream of its own.

use super::Carrier;
use crate::cloudflare::edge::wire::{self, Fields, Message, Slot, size};
use anyhow::{bail, ensure};
use capnp::message::Builder;
use capnp::private::layout::{PointerBuilder, StructReader};
use capnp::serialize::write_message_to_words;
use capnp_rpc::rpc_capnp::{message, return_};
use serde_json::Value;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub const SIGNATURE: &[u8; 6] = b"\x52\xBB\x82\x5C\xDB\x65";
/// The ids of two interfaces. The edge calls the first method of each.
const CONFIGURATION_MANAGER: u64 = 0xb48e_dfbd_aa25_db04;
const SESSION_MANAGER: u64 = 0x8394_45a5_9fb0_1686;
/// The ids of a stream's two questions.
const BOOTSTRAP: u32 = 0;
const CALL: u32 = 1;
const SESSION_IDLE_TIME: Duration = Duration::from_secs(30);

impl Carrier {
    pub async fn send_rules(&self, version: i64, config: &Value) -> anyhow::Result<i64> {
        let questions = questions(CONFIGURATION_MANAGER, |slot| {
            let parameters = slot.init_struct(size(1, 1));
            parameters.set_data_field::<i32>(0, version as i32);
            let mut slot = parameters.get_pointer_field(0);
            slot.set_data(config.to_string().as_bytes());
        });
        let applied = |result: StructReader| Ok(result.get_data_field::<i32>(0).into());
        self.call(&questions, applied).await
    }

    pub async fn register_session(&self, id: &[u8], origin: SocketAddr) -> anyhow::Result<()> {
        let address = match origin.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let questions = questions(SESSION_MANAGER, |slot| {
            let mut parameters = slot.init_struct(size(2, 3));
            parameters.set_data_field::<u16>(0, origin.port());
            parameters.set_data_field::<i64>(1, SESSION_IDLE_TIME.as_nanos() as i64);
            parameters.reborrow().get_pointer_field(0).set_data(id);
            parameters.get_pointer_field(1).set_data(&address);
        });
        let check = |result: StructReader| {
            let error = result.get_pointer_field(0).get_text(None)?.to_str()?;
            ensure!(error.is_empty(), "cloudflared says: {error}");
            Ok(())
        };
        self.call(&questions, check).await
    }

    async fn call<T>(
        &self,
        questions: &[u8],
        read: impl Fn(StructReader) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (mut outbound, mut inbound) = self.connection.open_bi().await?;
        outbound.write_all(questions).await?;
        loop {
            let message = wire::read(&mut inbound).await?;
            if let Some(result) = result(&message)? {
                return read(result);
            }
        }
    }
}

/// Asks for cloudflared's capability, and makes the call on it without waiting.
fn questions(interface: u64, write_parameters: impl FnOnce(PointerBuilder)) -> Vec<u8> {
    let mut first = Builder::new_default();
    let mut bootstrap = first.init_root::<message::Builder>().init_bootstrap();
    bootstrap.set_question_id(BOOTSTRAP);

    let mut second = Builder::new_default();
    let mut call = second.init_root::<message::Builder>().init_call();
    call.set_question_id(CALL);
    call.set_interface_id(interface);
    let mut target = call.reborrow().init_target().init_promised_answer();
    target.set_question_id(BOOTSTRAP);
    let Slot(parameters) = call.init_params().init_content().init_as();
    write_parameters(parameters);

    let [first, second] = [first, second].map(|message| write_message_to_words(&message));
    [SIGNATURE.as_slice(), &first, &second].concat()
}

/// Returns `None` for any message but the call's answer.
fn result(incoming: &Message) -> anyhow::Result<Option<StructReader<'_>>> {
    let message::Return(returned) = incoming.get_root::<message::Reader>()?.which()? else {
        return Ok(None);
    };
    let returned = returned?;
    if returned.get_answer_id() != CALL {
        return Ok(None);
    }
    let return_::Results(payload) = returned.which()? else {
        bail!("cloudflared has refused the call");
    };
    let Fields(results) = payload?.get_content().get_as()?;
    Ok(Some(results.get_pointer_field(0).get_struct(None)?))
}
