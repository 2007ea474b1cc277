//! Taking connections, and bounding those that have not shown who they are.
//!
//! A full lobby that refused newcomers would let anyone shut a port by holding connections open. So a newcomer always
//! gets in, and the oldest connection of the address that has the most is turned out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

pub struct Lobby {
    most: usize,
    guests: Mutex<Guests>,
}

#[derive(Default)]
struct Guests {
    count: usize,
    last_number: u64,
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
}

/// Given up when it is dropped.
pub struct Place {
    pub address: SocketAddr,
    lobby: Arc<Lobby>,
    number: u64,
    is_lost: CancellationToken,
}

impl Guests {
    fn remove(&mut self, address: IpAddr, number: u64) -> Option<CancellationToken> {
        let places = self.by_address.get_mut(&address)?;
        let is_lost = places.remove(&number)?;
        if places.is_empty() {
            self.by_address.remove(&address);
        }
        self.count -= 1;
        Some(is_lost)
    }

    fn turn_one_out(&mut self) -> Option<()> {
        let oldest = self.by_address.iter().filter_map(|(address, places)| {
            places.first_key_value().map(|(number, _)| (Reverse(places.len()), *number, *address))
        });
        let (_, number, address) = oldest.min()?;
        self.remove(address, number).map(|is_lost| is_lost.cancel())
    }
}

impl Lobby {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, guests: Mutex::default() })
    }

    /// Waits out a failure to accept, such as a lack of file descriptors.
    pub async fn accept(self: &Arc<Self>, listener: &TcpListener) -> (TcpStream, Place) {
        loop {
            match listener.accept().await {
                Ok((stream, address)) => {
                    if let Err(error) = stream.set_nodelay(true) {
                        tracing::debug!(%error, "replies may be delayed");
                    }
                    // A port on `[::]` shows IPv4 clients under IPv6 addresses.
                    return (stream, self.enter((address.ip().to_canonical(), address.port()).into()));
                }
                Err(error) => tracing::warn!(%error, retrying = true, "could not accept a connection"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn enter(self: &Arc<Self>, address: SocketAddr) -> Place {
        let (mut guests, is_lost) = (self.guests.lock(), CancellationToken::new());
        if guests.count >= self.most {
            guests.turn_one_out();
        }
        let number = guests.last_number + 1;
        (guests.count, guests.last_number) = (guests.count + 1, number);
        guests.by_address.entry(address.ip()).or_default().insert(number, is_lost.clone());
        Place { address, lobby: self.clone(), number, is_lost }
    }
}

impl Place {
    /// None if the place is lost first.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.is_lost.run_until_cancelled(work).await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lobby.guests.lock().remove(self.address.ip(), self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_with_the_most_connections_loses_its_oldest() {
        let lobby = Lobby::new(3);
        let places = [1, 2, 2, 2, 3].map(|host| lobby.enter(([127, 0, 0, host], 1).into()));
        assert_eq!(places.each_ref().map(|place| place.is_lost.is_cancelled()), [false, true, true, false, false]);
        drop(places);
        let guests = lobby.guests.lock();
        assert!(guests.count == 0 && guests.by_address.is_empty());
    }
}
