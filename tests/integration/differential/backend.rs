//! The awkward backend. It answers each request as its case says, and notes what it was sent.

use super::case::{Case, Ending, Framing};
use super::wire::Received;
use anyhow::Context;
use socket2::SockRef;
use std::io::{BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct Script {
    number: usize,
    case: Case,
    received: Vec<Received>,
}

#[derive(Clone, Default)]
pub struct Backend(Arc<Mutex<Script>>);

impl Backend {
    /// It runs until the test's process ends.
    pub fn start(address: SocketAddr) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let backend = Self::default();
        let serving = backend.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serving = serving.clone();
                std::thread::spawn(move || serving.converse(&stream));
            }
        });
        backend
    }

    /// Returns the number that the case's request must carry.
    pub fn expect(&self, case: &Case) -> usize {
        let mut script = self.0.lock().unwrap();
        script.number += 1;
        script.case = case.clone();
        script.received.clear();
        script.number
    }

    /// Each time that the request arrived.
    pub fn received(&self) -> Vec<Received> {
        std::mem::take(&mut self.0.lock().unwrap().received)
    }

    fn converse(&self, mut stream: &TcpStream) -> anyhow::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let mut request = Received::read_head(&mut reader)?;
            if request.states_its_end() {
                request.read_body(&mut reader)?;
            }
            let wants_close =
                request.word(2) == "HTTP/1.0" || request.header("connection") == Some("close");
            let may_switch = request.header("upgrade").is_some();
            let mut case = self.note(request)?;
            if case.ending == Ending::Switches && !may_switch {
                case = Case::default();
            }
            stream.write_all(&case.answer_bytes())?;

            let lasts_until_close = case.answer.framing == Framing::Unstated;
            match case.ending {
                Ending::KeepsOpen if !wants_close && !lasts_until_close => {}
                Ending::Switches => return Ok(std::io::copy(&mut reader, &mut stream).map(drop)?),
                Ending::ResetsInBody => {
                    return Ok(SockRef::from(stream).set_linger(Some(Duration::ZERO))?);
                }
                _ => return Ok(stream.shutdown(Shutdown::Both)?),
            }
        }
    }

    fn note(&self, request: Received) -> anyhow::Result<Case> {
        let number: usize = request
            .header("x-case")
            .context("it has no case")?
            .parse()?;
        let mut script = self.0.lock().unwrap();
        anyhow::ensure!(number == script.number, "its case is over");
        script.received.push(request);
        Ok(script.case.clone())
    }
}
