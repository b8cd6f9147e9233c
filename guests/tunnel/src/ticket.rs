//! All that an agent needs to join one pod to the cluster, and the part of it that it shows to Davit.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use hex::FromHex;
use ipnet::Ipv4Net;

const VERSION: &str = "davit-ticket-1";

/// It holds a secret, so it has no `Debug` or `Display`.
#[derive(Clone, PartialEq)]
pub struct Ticket {
    /// `HOST:PORT`.
    pub server: String,
    /// The server's Ed25519 public key.
    pub server_key: [u8; 32],
    pub hello: Hello,
    /// The destinations that go through the tunnel.
    pub routes: Vec<Ipv4Net>,
}

/// The first bytes that an agent sends.
#[derive(Clone, Copy, PartialEq)]
pub struct Hello {
    pub address: Ipv4Addr,
    /// Proves that the address was given to this pod and attempt.
    pub token: [u8; 32],
}

/// Names the field that is wrong, and never quotes it.
#[derive(Debug, PartialEq)]
pub struct BadTicket(&'static str);

impl Hello {
    pub const BYTES: usize = 36;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.address.octets());
        bytes[4..].copy_from_slice(&self.token);
        bytes
    }

    pub fn from_bytes([a, b, c, d, token @ ..]: [u8; Self::BYTES]) -> Self {
        Self { address: Ipv4Addr::new(a, b, c, d), token }
    }
}

impl Ticket {
    /// One line of words. A later release may add more at the end.
    pub fn encode(&self) -> String {
        let Self { server, server_key, hello: Hello { address, token }, routes } = self;
        let routes: Vec<_> = routes.iter().map(ToString::to_string).collect();
        format!("{VERSION} {server} {} {address} {} {}", hex::encode(server_key), hex::encode(token), routes.join(","))
    }
}

impl FromStr for Ticket {
    type Err = BadTicket;

    fn from_str(text: &str) -> Result<Self, BadTicket> {
        fn field<T>(word: Option<&str>, name: &'static str, read: fn(&str) -> Option<T>) -> Result<T, BadTicket> {
            word.and_then(read).ok_or(BadTicket(name))
        }
        let mut words = text.split_ascii_whitespace();
        field(words.next(), "version", |word| (word == VERSION).then_some(()))?;
        Ok(Self {
            server: field(words.next(), "server", |word| Some(word.to_owned()))?,
            server_key: field(words.next(), "server key", |word| FromHex::from_hex(word).ok())?,
            hello: Hello {
                address: field(words.next(), "address", |word| word.parse().ok())?,
                token: field(words.next(), "token", |word| FromHex::from_hex(word).ok())?,
            },
            routes: field(words.next(), "routes", |word| word.split(',').map(|range| range.parse().ok()).collect())?,
        })
    }
}

impl fmt::Display for BadTicket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot read the ticket's {}; use the davit-agent of Davit's own release", self.0)
    }
}

impl std::error::Error for BadTicket {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_read_back_and_a_cut_one_is_refused_by_field() {
        let hello = Hello { address: [10, 244, 1, 7].into(), token: [2; 32] };
        let routes = vec!["10.244.0.0/16".parse().unwrap(), "10.96.0.0/12".parse().unwrap()];
        let ticket = Ticket { server: "[::1]:443".into(), server_key: [1; 32], hello, routes };
        let text = ticket.encode();
        assert!(format!("{text} more\n").parse::<Ticket>().unwrap() == ticket);
        assert!(Hello::from_bytes(hello.to_bytes()) == hello);
        assert_eq!(text[..text.len() - 30].parse::<Ticket>().err(), Some(BadTicket("token")));
        assert_eq!("".parse::<Ticket>().err(), Some(BadTicket("version")));
    }
}
