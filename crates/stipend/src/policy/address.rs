//! Finds a request's client address, and the key under which it is counted.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use compact_str::{CompactString, format_compact};
use http::{HeaderMap, HeaderName};
use ipnet::{IpNet, Ipv4Net};

use super::Request;
use crate::model::{InvalidValue, invalid};

pub(super) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The usual headers by which a proxy names its client. By default, only the first is read.
const FORWARDING: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

/// Behind this many trusted proxies, the last of them counts as the client.
const MAX_HOPS: usize = 32;

/// `2000::/3` is all of the IPv6 internet.
const MAX_PREFIX_OF_EVERYBODY: u8 = 3;

/// One address, or a network in CIDR form.
#[derive(Clone, Copy, Debug)]
pub struct Network(pub(super) IpNet);

impl FromStr for Network {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let trimmed = text.trim();
        let single = || trimmed.parse().map(|address: IpAddr| address.into());
        let network = trimmed.parse().or_else(|_| single()).map_err(|_| {
            invalid!("{text:?} is not an address or a network; write it as in `192.0.2.1` or `10.0.0.0/8`")
        })?;
        canonical(network).map(Self)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Networks as sorted ranges that do not overlap, so that a lookup is a binary search.
#[derive(Clone, Debug, Default)]
pub(super) struct NetworkSet(Vec<(IpAddr, IpAddr)>);

impl NetworkSet {
    pub(super) fn new<'n>(networks: impl IntoIterator<Item = &'n Network>) -> Self {
        let mut ranges: Vec<_> =
            networks.into_iter().map(|it| (it.0.network(), it.0.broadcast())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Self(ranges)
    }

    #[inline]
    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let contains = |address| {
            let range = self.0.get(self.0.partition_point(|range| range.1 < address));
            range.is_some_and(|range| range.0 <= address)
        };
        !self.0.is_empty() && (contains(address.to_canonical()) || contains(without_nat64(address)))
    }
}

#[derive(Debug)]
pub(super) struct TrustedProxies {
    /// The one header that is read.
    pub(super) header: HeaderName,
    pub(super) peers: NetworkSet,
    /// Without networks such as `0.0.0.0/0`, which hold the clients too.
    earlier_hops: NetworkSet,
}

/// Where a request came from.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub(super) address: IpAddr,
    /// It passed the request on for someone else, who is not known.
    pub(super) is_proxy: bool,
}

impl TrustedProxies {
    pub(super) fn new(networks: &[Network], header: Option<HeaderName>) -> Self {
        let narrow = networks.iter().filter(|it| it.0.prefix_len() > MAX_PREFIX_OF_EVERYBODY);
        Self {
            header: header.unwrap_or(FORWARDED_FOR),
            peers: NetworkSet::new(networks),
            earlier_hops: NetworkSet::new(narrow),
        }
    }

    #[inline]
    pub(super) fn client(&self, request: &Request<'_>) -> Option<Client> {
        self.client_by(&self.header, request)
    }

    /// Reads the header from the right, because each proxy appends its own peer. Everything
    /// left of the first untrusted address was written by that client, and may be false.
    #[inline]
    pub(super) fn client_by(&self, header: &HeaderName, request: &Request<'_>) -> Option<Client> {
        if let Some(stated) = request.client {
            return Some(Client { address: stated.to_canonical(), is_proxy: false });
        }
        let address = request.peer?.to_canonical();
        let is_forwarding =
            |name: &HeaderName| FORWARDING.contains(&name.as_str()) || name == header;
        let is_proxy = request.headers().keys().any(is_forwarding);
        let named = (is_proxy && self.peers.contains(address))
            .then(|| self.named_client(header, request.headers()));
        Some(named.flatten().unwrap_or(Client { address, is_proxy }))
    }

    /// The client that a trusted proxy's headers name.
    pub(super) fn named_client(&self, header: &HeaderName, headers: &HeaderMap) -> Option<Client> {
        let (mut client, lines) = (None, headers.get_all(header).iter().rev());
        let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut hops = hops.map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty()).peekable();
        for _ in 0..MAX_HOPS {
            let Some(address) = hops.next().and_then(read_hop) else { break };
            client =
                Some(Client { address: address.to_canonical(), is_proxy: hops.peek().is_some() });
            if !self.earlier_hops.contains(address) {
                break;
            }
        }
        client
    }
}

/// Parses `client_ip_header`.
///
/// # Errors
///
/// If the text is not the name of a header that holds only addresses.
pub fn client_ip_header(text: &str) -> Result<HeaderName, InvalidValue> {
    match text.trim().parse() {
        Ok(http::header::FORWARDED) => Err(invalid!(
            "`Forwarded` is not read; name a header that holds only the address, as in `X-Real-IP`"
        )),
        name => name
            .map_err(|_| invalid!("{text:?} is not a header's name, such as `CF-Connecting-IP`")),
    }
}

/// The IPv4 client behind an address in `64:ff9b::/96`. RFC 6052 forbids private ones there, so
/// such an address never passes for a trusted proxy's.
#[inline]
pub fn without_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            let v4 = Ipv4Addr::from_bits(v6.to_bits() as u32).into();
            if is_private(v4) { address } else { v4 }
        }
        _ => address.to_canonical(),
    }
}

/// Whether the address cannot be reached from the internet.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let is_shared = matches!(v4.octets(), [100, 64..=127, ..]);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || is_shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

/// Addresses are compared in their IPv4 form, so `::ffff:10.0.0.0/104` as written would match none.
fn canonical(network: IpNet) -> Result<IpNet, InvalidValue> {
    let (IpAddr::V6(_), IpAddr::V4(address)) = (network.addr(), network.addr().to_canonical())
    else {
        return Ok(network);
    };
    let bits = network.prefix_len().checked_sub(96);
    bits.and_then(|bits| Ipv4Net::new(address, bits).ok()).map(IpNet::V4).ok_or_else(|| {
        invalid!("`{network}` has an IPv4 address in a wider IPv6 network; leave out `::ffff:`")
    })
}

/// Some proxies add the port, or brackets, or the port to IPv6 without brackets.
fn read_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let bare = hop.strip_prefix('[').and_then(|hop| hop.strip_suffix(']')).unwrap_or(hop);
    let address = bare.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    let before_port = || hop.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    address.ok().or_else(|| before_port()?.0.parse().ok())
}

/// The same as `Display` writes. For IPv4, that took a fifth of all that the layer adds to a request.
pub fn address_text(address: IpAddr) -> CompactString {
    let IpAddr::V4(address) = address else { return format_compact!("{address}") };
    let (mut text, mut length) = ([b'.'; 16], 0);
    for octet in address.octets() {
        for unit in [100, 10, 1] {
            if octet >= unit || unit == 1 {
                (text[length], length) = (b'0' + octet / unit % 10, length + 1);
            }
        }
        length += 1;
    }
    CompactString::from_utf8(&text[..length - 1]).unwrap_or_default()
}

/// One customer usually holds a whole IPv6 network, so the network is the key.
pub(super) fn key_id(address: IpAddr, ipv6_prefix: u8) -> CompactString {
    match without_nat64(address) {
        address @ IpAddr::V4(_) => address_text(address),
        IpAddr::V6(address) => {
            // In a translator's other ranges (RFC 8215) too, each address is another IPv4 client.
            let is_translated = matches!(address.segments(), [0x64, 0xff9b, 0 | 1, ..]);
            let ipv6_prefix = if is_translated { 128 } else { ipv6_prefix };
            let network = address.to_bits() & (u128::MAX << (128 - ipv6_prefix));
            format_compact!("{}/{ipv6_prefix}", Ipv6Addr::from_bits(network))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_octet_is_written_as_display_writes_it() {
        for address in (0..=255).map(|octet| IpAddr::from([octet, 255 - octet, 100, octet])) {
            assert_eq!(address_text(address), address.to_string());
        }
    }

    #[test]
    fn a_network_of_mapped_addresses_is_its_ipv4_network() {
        let networks = ["::ffff:10.0.0.0/104", "::ffff:192.0.2.1"].map(|it| it.parse().unwrap());
        let addresses = ["10.1.2.3", "::ffff:10.1.2.3", "192.0.2.1", "11.0.0.0", "192.0.2.2"];
        let held =
            addresses.map(|address| NetworkSet::new(&networks).contains(address.parse().unwrap()));
        assert_eq!(held, [true, true, true, false, false]);
        assert!(
            "::ffff:10.0.0.0/8".parse::<Network>().unwrap_err().to_string().contains("leave out")
        );
    }
}
