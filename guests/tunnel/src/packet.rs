//! The little of an IPv4 packet that the tunnel reads.

use std::net::Ipv4Addr;

/// The longest packet, which is Linux's default for a TUN device.
pub const MTU: usize = 1500;
const HEADER_BYTES: usize = 20;
/// Version 4, and a header of five words.
const WITHOUT_OPTIONS: u8 = 0x45;

/// None for anything but IPv4, and for a packet with options, since a source route could steer it past the firewall.
pub fn source(packet: &[u8]) -> Option<Ipv4Addr> {
    let header = packet.first_chunk::<HEADER_BYTES>().filter(|header| header[0] == WITHOUT_OPTIONS)?;
    Some(Ipv4Addr::new(header[12], header[13], header[14], header[15]))
}

/// None for anything but IPv4.
pub fn destination(packet: &[u8]) -> Option<Ipv4Addr> {
    let header = packet.first_chunk::<HEADER_BYTES>().filter(|header| header[0] >> 4 == 4)?;
    Some(Ipv4Addr::new(header[16], header[17], header[18], header[19]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_ipv4_packet_has_a_source() {
        let mut packet = [0x45, 0, 0, 20, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        assert_eq!((source(&packet), destination(&packet)), (Some([10, 0, 0, 1].into()), Some([10, 0, 0, 2].into())));
        assert_eq!(source(&packet[..19]), None);
        for first in [0x46, 0x44, 0x65] {
            packet[0] = first;
            assert_eq!(source(&packet), None);
        }
    }
}
