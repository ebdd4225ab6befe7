//! Ports for the servers that tests start.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

/// A loopback port that refuses connections until the caller's own server listens on it.
///
/// It is bound, and never listened on: a child that another thread is starting holds a copy of
/// every socket for a moment, so a listener would go on answering after it was closed.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeMap<u16, Option<Socket>>> = Mutex::new(BTreeMap::new());
    let mut given = GIVEN.lock().expect("no panic holds the lock");
    loop {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
        socket.set_reuse_address(true).expect("an address to share");
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).expect("a free port");
        let address = socket.local_addr().ok().and_then(|address| address.as_socket());
        let port = address.expect("a bound address").port();
        if let Entry::Vacant(place) = given.entry(port) {
            // While the socket lives, Linux lets a server ask for its port and offers it to nobody
            // else, even while that server restarts. Other systems would refuse the server too.
            place.insert(cfg!(target_os = "linux").then_some(socket));
            return port;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn no_port_answers_while_other_threads_start_children() {
        let try_ports = || {
            for _ in 0..40 {
                let port = free_port();
                let mut child = Command::new("true").spawn().unwrap();
                assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err());
                child.wait().unwrap();
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(try_ports))));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_port_is_kept_before_its_server_starts_and_after_it_ends() {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let stranger = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        assert!(stranger.bind(&address.into()).is_err());
        drop(TcpListener::bind(address).unwrap());
        assert!(stranger.bind(&address.into()).is_err());
    }
}
