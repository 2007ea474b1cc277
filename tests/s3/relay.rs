//! A TCP relay in front of the S3 server, which fails when a test says so.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// Connections are closed.
    Cut,
    /// Connections stay open, and what is sent on them is lost.
    Hang,
    /// Requests arrive, and their answers are lost.
    Mute,
}

#[derive(Default)]
struct State {
    outage: Option<Outage>,
    /// It begins once so many more bytes have gone to the server.
    planned: Option<(Outage, usize)>,
    downloaded: usize,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_upward: bool, state: &Mutex<State>) {
    let (mut buffer, mut has_lost) = (vec![0; 1 << 16], false);
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        let mut state = state.lock();
        if !is_upward {
            state.downloaded += bytes;
        } else if let Some((outage, left)) = state.planned.take() {
            match left.checked_sub(bytes) {
                Some(left) => state.planned = Some((outage, left)),
                None => state.outage = Some(outage),
            }
        }
        match state.outage {
            Some(Outage::Cut) => break,
            Some(Outage::Hang) => has_lost = true,
            Some(Outage::Mute) => has_lost |= !is_upward,
            None => {}
        }
        drop(state);
        if !has_lost && to.write_all(&buffer[..bytes]).is_err() {
            break;
        }
    }
    drop((to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both)));
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = relay.state.clone();
        std::thread::spawn(move || {
            for node in listener.incoming().flatten() {
                let server = TcpStream::connect(server).unwrap();
                for (from, to, is_upward) in [(&node, &server, true), (&server, &node, false)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    drop(to.set_nodelay(true));
                    std::thread::spawn(move || pump(from, to, is_upward, &state));
                }
            }
        });
        relay
    }

    pub fn fail(&self, outage: Outage) {
        self.state.lock().outage = Some(outage);
    }

    pub fn fail_after(&self, outage: Outage, uploaded_bytes: usize) {
        self.state.lock().planned = Some((outage, uploaded_bytes));
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().outage.is_some()
    }

    pub fn mend(&self) {
        self.state.lock().outage = None;
    }

    pub fn downloaded_bytes(&self) -> usize {
        self.state.lock().downloaded
    }
}
