//! UDP, in version 2 of cloudflared's datagrams, which it speaks unless Cloudflare's DNS tells it
//! otherwise. A datagram is its payload, then its session's id, then one byte for its type.

use super::Carrier;
use bytes::Bytes;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use tokio::sync::mpsc;

const TYPE_UDP: u8 = 0;
/// Further datagrams are dropped while so many wait for the client.
const QUEUE: usize = 256;

type SessionId = [u8; 16];
pub type Sessions = Arc<Mutex<HashMap<SessionId, mpsc::Sender<Bytes>>>>;

/// The datagrams between one WARP client and one address.
pub struct Session {
    carrier: Carrier,
    id: SessionId,
    replies: mpsc::Receiver<Bytes>,
}

impl Carrier {
    pub async fn open_session(&self, origin: SocketAddr) -> anyhow::Result<Session> {
        let id = fastrand::u128(..).to_be_bytes();
        self.register_session(&id, origin).await?;
        let (sender, replies) = mpsc::channel(QUEUE);
        self.sessions.lock().unwrap().insert(id, sender);
        Ok(Session {
            carrier: self.clone(),
            id,
            replies,
        })
    }

    pub(super) async fn receive_datagrams(&self) -> anyhow::Result<()> {
        loop {
            let datagram = self.connection.read_datagram().await?;
            if let Some((&TYPE_UDP, rest)) = datagram.split_last()
                && let Some((payload, id)) = rest.split_last_chunk()
                && let Some(session) = self.sessions.lock().unwrap().get(id)
            {
                session.try_send(datagram.slice_ref(payload)).ok();
            }
        }
    }
}

impl Session {
    pub fn send(&self, payload: &[u8]) -> anyhow::Result<()> {
        let datagram = [payload, &self.id, &[TYPE_UDP]].concat();
        Ok(self.carrier.connection.send_datagram(datagram.into())?)
    }

    pub async fn receive(&mut self) -> Option<Bytes> {
        self.replies.recv().await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.carrier.sessions.lock().unwrap().remove(&self.id);
    }
}
